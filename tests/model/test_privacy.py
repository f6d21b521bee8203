"""What is taken out of texts before they are stored or published."""

import pytest
from support.commands import npucompat
from support.labelled_secrets import LABELLED
from support.records import case, run_of

from npucompat.model.privacy import Redactor, for_publishing
from npucompat.results.files import write_run


@pytest.mark.parametrize(
    "text",
    [
        "cannot open obs://leak-bucket/ckpt?AccessKeyId=leak&Signature=leak",
        "s3://leak/weights.pt, hdfs://leak:8020/x",
        "https://pypi.org/simple?token=leak",
        "https://me:le/ak@leak.example/simple",
        "ssh: connect to host leak port 22: Connection refused",
        "ssh: Could not resolve hostname leak.corp: Name or service not known",
        "leak@leak.corp.example: Permission denied (publickey).",
        "git clone git@leak:team/repo.git failed",
        "git+ssh://git@leak/repo",
        "ssh leak@leak",
        "HTTPSConnectionPool(host='leak', port=443): Max retries exceeded with url: /ckpt?Signature=leak",
        "{'Authorization': 'Bearer leak.leak'}",
        "password=leak, api_key: 'leak'",
        "invalid hf_leakleakleakleakleakleak",
        "in /data/home/leak/x.py",
        *LABELLED,
    ],
)
def test_secrets_and_hosts_are_removed(text):
    assert "leak" not in for_publishing(text) and for_publishing(for_publishing(text)) == for_publishing(text)


@pytest.mark.parametrize("home", ["/github/home", "/home/al", "/root", "/data/al", "/Users/al", "/home/home"])
def test_a_path_is_masked_alike_whatever_the_home_folder_is_called(home, monkeypatch):
    monkeypatch.setenv("HOME", home)
    paths = [f"{home}/data", "/home/alice/data", "/home/al-ice/data", "/mnt/home/al/data"]
    assert {Redactor(with_user=False)(path) for path in paths} == {"~/data"}


def test_addresses_are_removed():
    assert for_publishing("rank 1 at 10.2.3.4, store 203.0.113.7:29500") == "rank 1 at <host>, store <host>:29500"


@pytest.mark.parametrize(
    "text",
    [
        "CANN 10.0.0, driver 7.7.0.1.238, 8.0.0.1",
        "gelu/out/float32/127@special: 1 of 127 wrong",
        "next.npu@not-run.result.json",
        "call aclnnGelu failed: key_padding_mask must be 2-D, see https://www.hiascend.com/document/x",
        "tokens must be on the host, got host=True",
        "max_tokens=4096, tokenizer=qwen, pad_token='<pad>', key=Tensor, bypass=True, --max-num-batched-tokens 8192",
        "3 passed: mask=None, task=generate",
    ],
)
def test_ordinary_errors_stay_as_they_are(text):
    assert for_publishing(text) == text


@pytest.mark.parametrize("form", ["md", "csv", "json", "junit", "text"])
def test_the_ids_in_a_file_of_the_first_release_are_cleaned_for_publishing(tmp_path, form):
    names = [f"test_a.py/functional/any/test_get[https://bot:leak@leak/{number}]" for number in (1, 2)]
    write_run(tmp_path / "a.result.json", run_of("2.9.0", *(case(name, "fail") for name in names), judging_version=""))
    text = npucompat("grid", tmp_path, "--format", form, cwd=tmp_path).stdout
    assert "test_get" in text and "leak" not in text and (form != "json" or "[<url>]#2" in text)
