"""Draws images with a diffusers pipeline whose tiny U-Net and autoencoder are randomly initialised."""

import diffusers
import torch

unet = diffusers.UNet2DConditionModel(
    sample_size=8, block_out_channels=(32, 64), layers_per_block=1, cross_attention_dim=32,
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"), up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
)  # fmt: skip
vae = diffusers.AutoencoderKL(
    block_out_channels=(32, 32), down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2
)
scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
pipeline = diffusers.StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)
pipeline.to("npu", torch.float16)
prompt, negative = torch.randn(2, 1, 7, 32).to("npu", torch.float16)
images = pipeline(prompt_embeds=prompt, negative_prompt_embeds=negative, num_inference_steps=3, output_type="np").images
print(images.mean())
