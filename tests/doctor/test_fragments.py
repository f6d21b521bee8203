"""How `doctor --log` reads fragments, pasted text, healthy logs and hostile ones."""

import pytest

from npucompat.doctor.diagnoses import explain_text
from npucompat.model.records import Asked

STACK = Asked(id="x", torch="2.8.0", torch_npu="2.8.0", cann="8.3.RC1")
SERVING = r"""
INFO 01-01 10:00:00 [__init__.py:207] Platform plugin ascend is activated
INFO 01-01 10:00:00 [importing.py:63] Triton not installed or not compatible; certain functions will not be available.
WARNING 01-01 10:00:01 [a.py:2] Failed to import from vllm._C with ModuleNotFoundError("No module named 'vllm._C'")
ERROR 01-01 10:00:01 [config.py:28] Failed to import Triton kernels. Error: No module named 'triton.language'
[2025-01-01 10:00:02] Ignore import error when loading sglang.srt.models.mllama: No module named 'vllm.config'
(APIServer pid=507035) INFO 01-01 10:00:02 [utils.py:233] non-default args: {'max_model_len': 107000}
INFO 01-01 10:00:02 [config.py:9] Disabled the custom all-reduce kernel because it is not supported on current platform.
[W101 10:00:03.207001 a.cpp:117] Warning: Driver Version:  is invalid or not supported yet. (function operator())
[W socket.cpp:752] [c10d] The client socket cannot be initialized (errno: 97 - Address family not supported)
[Gloo] Rank 0 is connected to 1 peer ranks. Expected number of connected peer ranks is : 1
Loading safetensors checkpoint shards: 100% Completed | 4/4 [00:03<00:00,  1.20it/s]
(Worker_TP0 pid=207001) INFO 01-01 10:00:09 [worker.py:9] Available memory: 507035, total memory: 65464696832
[2025-01-01 10:00:09 TP0] KV Cache is allocated. #tokens: 561002, K size: 10.77 GB
Capturing ACL graphs (mixed prefill-decode, PIECEWISE): 100%|██████████| 24/24 [00:12<00:00,  1.9it/s]
mki_log delete old file:/root/atb/log/atb_507018_20250101.log
INFO:     Started server process [507015]
INFO 01-01 10:01:00 [logger.py:43] Received request: prompt: 'Explain this:\nValueError: bad value', params: ...
INFO:     127.0.0.1:50701 - "POST /v1/completions HTTP/1.1" 200 OK
Failed requests:                         0
Total input tokens:                      207001
"""
TRAINING = r"""
+ export ACL_STREAM_SYNC_TIMEOUT=300 HCCL_CONNECT_TIMEOUT=7200 HCCL_ASYNC_ERROR_HANDLING=0 ASCEND_RT_VISIBLE_DEVICES=0,1
| 0     910B3               | OK            | 93.1        41                0    / 0             |
| 0       0                 | 507035        | python                   | 17792                   |
| No running processes found in NPU 1                                                            |
W0101 10:00:00.507035 281473 torch/distributed/run.py:793] Setting OMP_NUM_THREADS for each process to be 1 in default
/x/torch_npu/contrib/transfer_to_npu.py:292: ImportWarning:
    The torch.cuda.DoubleTensor is replaced with torch.npu.FloatTensor cause the double type is not supported now..
    The backend in torch.distributed.init_process_group set to hccl now..
  warnings.warn(msg, ImportWarning)
/x/collect_env.py:58: UserWarning: Warning: The /usr/local/Ascend owner does not match the current owner.
  warnings.warn(f"Warning: The {path} owner does not match the current owner.")
/x/image.py:13: UserWarning: Failed to load image Python extension: 'libc10_cuda.so: cannot open shared'
  warn(
[2025-01-01 10:00:01,447] [INFO] [real_accelerator.py:191:get_accelerator] Setting ds_accelerator to npu (auto detect)
 [WARNING]  async_io requires the dev libaio .so object and headers but these were not found.
[WARNING] RUNTIME(7,python):2025-01-01-10:00:02.1 [api.cc:9] rtFoo:ErrCode=207000, desc=[feature not support]
[INFO] RUNTIME(7,python):2025-01-01-10:00:02.1 [api.cc:9] rtEventQuery ret=507006
  error_injection_rate ............................ 0
  distributed_timeout_minutes ..................... 10
No module named 'apex', falling back to torch's AdamW
Detected kernel version 4.19.90, which is below the recommended minimum of 5.5.0; this can cause the process to hang.
Map: 100%|██████████| 507035/507035 [00:10<00:00, 50703.5 examples/s]
input_ids: [151644, 100001, 107001, 107002, 100024, 100039, 151645]
label_ids:
[107001, 107002, 100001]
训练样本数 507035，步数 207001
Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 32768.0
[rank0]:[W101 10:00:12.3 a.cpp:133] Warning: Device do not support double dtype now, dtype cast replace with float.
[W a.cpp:51] Warning: CAUTION: The operator 'aten::isin' is not currently supported on the NPU backend
{'loss': 1.507035, 'grad_norm': 0.207001, 'epoch': 0.1}
npu:0 step 507035 | word error rate 0.05 | consumed samples: 561002 | number of nan iterations: 0
Training completed. Do not forget to share your model =)
"""


def causes(log):
    return [error.diagnosis and error.diagnosis.cause for error in explain_text(log, STACK)]


@pytest.mark.parametrize("log", [SERVING, TRAINING], ids=["serving", "training"])
def test_a_healthy_log_has_no_error(log):
    assert [error.lines for error in explain_text(log, STACK) if not error.is_warning] == []


@pytest.mark.parametrize(
    "fragment",
    [
        "使用pipeline模式报错507035（如图）",
        "错误码为507035",
        "910B 推理出现 507035 错误",
        "aclnnStatus=507035.",
        "error no is 507035 & error msg is ERR00100 PTA call acl api failed",
        "tl.sum on Ascend910B4: runtime fault (507035)",
        "NPU kernel 507035 crash under load",
        "ACL_ERROR_RT_VECTOR_CORE_EXCEPTION",
        "[Error]: The vector core execution is abnormal.",
        "RuntimeError: sync failed, reason=[vector core\nexception]",
        "507035",
        "```text\n  1146\t[rank3]: error code: **507035**\n```",
        "E0101 10:00:00.100200 77 stream.cpp:9] sync returned 507035",
        "[INFO|a.py:1] started\nplog-7_1.log:3:[ERROR] RUNTIME(7,python): ErrCode=507035",
    ],
)
def test_a_code_is_known_in_a_fragment(fragment):
    (cause,) = causes(fragment)
    assert cause.startswith("A kernel crashed")


TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "a.py", line 1, in f',
    '    check(x, "NPU out of memory")',
    '  File "b.py", line 2, in <module>',
    '    raise RuntimeError("No NPUs are available")',
    "ImportError: libatb.so: cannot open shared object file",
]


@pytest.mark.parametrize("prefix", ["", "[rank1]: ", "(Worker pid=7) ERROR 01-01 10:00:00 [a.py:5] ", "> ", "    | "])
@pytest.mark.parametrize(("joint", "start"), [(" ", 0), (" ", 1), ("<br>", 0), ("\n", 1), ("\n", 4)])
def test_source_lines_are_no_signs_in_a_joined_or_cut_traceback(prefix, joint, start):
    assert causes(joint.join(prefix + line for line in TRACEBACK[start:])) == [
        "NNAL (ATB) is not installed, or not activated."
    ]


def test_an_error_is_found_behind_chatter_in_its_line():
    log = "INFO 01-01 10:00:00 [a.py:1] loading ERROR 01-01 10:00:01 [a.py:2] NPU out of memory."
    assert causes(log) == ["The card's memory is used up."]


def test_a_page_s_entities_are_read():
    assert "torch_npu is missing" in causes("No module named &#39;torch_npu&#39;")[0]


def test_a_title_gives_way_to_the_full_report():
    title = "报错RuntimeError: call aclnnIndex failed, detail:EZ9999: Inner Error!"
    body = (
        "RuntimeError: call aclnnIndex failed, detail:EZ9999: Inner Error!\nEZ9999: Op Index does not has any binary."
    )
    assert causes(f"{title}\n{body}") == causes(body)


def test_the_advice_in_cann_s_report_is_no_sign():
    log = (
        "RuntimeError: EZ9999: Inner Error!\n  Solution: If the log says NPU out of memory, the size should be lowered."
    )
    assert causes(log) == [None]


@pytest.mark.parametrize(
    "fragment", ["call aclnnIsNegInf failed", "报错EZ9999", "错误码507011", "*** SIGSEGV received ***"]
)
def test_a_fragment_with_no_known_cause_is_still_an_error(fragment):
    assert causes(fragment) == [None]


def test_a_sign_is_found_far_into_a_long_log():
    assert causes("step done\n" * 1000 + "there is an aivec error exception")[0].startswith("A kernel crashed")


@pytest.mark.parametrize(
    "piece", ["a", "a.", "/a", " ", "507035 ", "aclnnA ", "(a pid=", 'File "', "NPU error ", "[E "]
)
def test_a_huge_line_is_one_error(piece):
    assert len(causes("RuntimeError: " + piece * (100_000 // len(piece)))) == 1
