"""Which weights are served: folders of the real Trainer and PEFT, and mocks after verl's and ms-swift's source."""

import json
from pathlib import Path

import pytest
from helpers import TEMPLATE, call, checkpoint, in_vllms_python, trajectory

import agenteval as ae

ONE_STEP = [trajectory("t", [call("Read", path="trained")])]
QWEN3 = TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}"


def after(arguments, flag):
    return arguments[arguments.index(flag) + 1]


def adapter(folder, base, weights=b"adapter!", **config):
    """An adapter with which the stand-in for vLLM gets `ONE_STEP` right."""
    checkpoint(folder := Path(folder), weights)
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    for name in ("config.json", "tokenizer_config.json"):
        (folder / name).unlink()
    config = {"base_model_name_or_path": base and str(Path(base).absolute()), "r": 8, "lora_alpha": 16} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "reply").write_text("trained")


def test_the_real_trainers_folders(request):
    in_vllms_python("train.py", TEMPLATE)
    fake_vllm = request.getfixturevalue("fake_vllm")  # Only now, since it hides the real one.
    full, lora, dora = (ae.sweep(ONE_STEP, name, name=name) for name in ("full", "lora", "dora"))
    assert len({run["origin"]["fingerprint"] for run in (*full, *lora)}) == 4
    assert len(dora.failures) == 2 and "Merge it" in dora.failures["dora-checkpoint-1"]
    *whole, shared = (start["arguments"] for start in fake_vllm.starts())
    assert [Path(one[1]).name for one in (*whole, shared)] == ["checkpoint-1", "checkpoint-2", "base"]
    assert after(shared, "--tokenizer").endswith("lora/checkpoint-1") and "<tool_call>" in after(
        shared, "--chat-template"
    )


@pytest.mark.parametrize("given", ["", "actor", "actor/huggingface", "actor/lora_adapter"])
@pytest.mark.parametrize("base", ["base", "a-copy-that-is-gone"])
def test_verls_lora_is_the_adapter(fake_vllm, given, base):
    checkpoint(Path("base")), checkpoint(Path("rl/global_step_5/actor/huggingface"))
    adapter("rl/global_step_5/actor/lora_adapter", base)
    run = ae.evaluate(ONE_STEP, ae.Checkpoint(Path("rl/global_step_5", given)))
    assert (run.name, run["exact_match"], run["origin"]["training_step"]) == ("global_step_5", 1, 5)
    assert [one.name for one in ae.sweep(ONE_STEP, "rl")] == ["global_step_5"] and len(fake_vllm.starts()) == 1


def test_after_verls_merger_it_is_still_the_adapter(fake_vllm):
    adapter(checkpoint(Path("merged")) / "lora_adapter", None)
    assert ae.evaluate(ONE_STEP, ae.Checkpoint("merged"))["exact_match"] == 1
    assert fake_vllm.starts()[0]["arguments"][1] == str(Path("merged").absolute())


def test_in_doubt_it_refuses_and_says_what_it_found():
    adapter(checkpoint(Path("zero")) / "lora_adapter", None, lora_alpha=0)
    (checkpoint(Path("unexported/actor/huggingface")).parent / "lora_train_meta.json").write_text("{}")
    adapter("both", "zero"), checkpoint(Path("both")), adapter("orphan", "gone"), adapter("nameless", None)
    (checkpoint(Path("failed/actor/huggingface")).parent / "lora_adapter").mkdir()
    found = {"zero": "lora_alpha is 0", "unexported": "without its adapter", "both": "both an adapter and full"}
    found |= {"orphan": "no such folder", "nameless": "does not name one", "failed": "no config"}
    for name, words in found.items():
        with pytest.raises(ae.InputError, match=words):
            ae.Checkpoint(name).origin()


def test_ms_swifts_versions_and_merged_folders_and_iter_exports(fake_vllm):
    old, new = Path("sft/v0-20261201-093000"), Path("sft/v1-20261202-093000")
    checkpoint(old / "checkpoint-10", b"earliest")
    assert [run.name for run in ae.sweep(ONE_STEP, "sft")] == ["checkpoint-10"]
    checkpoint(old / "checkpoint-20-merged", b"merged20"), checkpoint(new / "checkpoint-10-merged", b"merged10")
    adapter(new / "checkpoint-10", "gone")
    names = {run.name for run in ae.sweep(ONE_STEP, "sft")}
    assert (
        names == {"checkpoint-10", "v0-checkpoint-20-merged", "v1-checkpoint-10-merged"}
        and len(fake_vllm.starts()) == 3
    )
    assert ae.Checkpoint.latest("sft").path == str(new / "checkpoint-10-merged")
    checkpoint(Path("mega/iter_0000100/hf")), checkpoint(Path("mega/iter_200_hf"))
    assert [run["origin"]["training_step"] for run in ae.sweep(ONE_STEP, "mega")] == [100, 200]


def test_a_second_experiment_in_one_output_folder_is_refused_once_at_the_start(fake_vllm):
    (
        checkpoint(Path("a/checkpoint-2")),
        checkpoint(Path("b/checkpoint-1")),
        checkpoint(Path("b/checkpoint-2"), b"others!!"),
    )
    ae.sweep(ONE_STEP, "a")
    with pytest.raises(ae.InputError, match=r"checkpoint-2 already, made with other weights.*name="):
        ae.sweep(ONE_STEP, "b", watch=True)
    assert len(fake_vllm.starts()) == 1 and len(ae.sweep(ONE_STEP, "b", name="b").runs) == 2


def test_a_run_goes_on_only_with_the_parser_that_it_began_with(fake_vllm):
    folder = checkpoint(Path("qwen3"), template=QWEN3)
    ae.evaluate(ONE_STEP, ae.Checkpoint(folder, reasoning_parser="qwen3"))
    more = [*ONE_STEP, trajectory("more", "Hi.")]
    with pytest.raises(ae.InputError, match="reasoning_parser was 'qwen3'"):
        ae.evaluate(more, ae.Checkpoint(folder))
    ae.evaluate(more, ae.Checkpoint(folder, reasoning_parser="qwen3"))
    assert len(fake_vllm.requests()) == 2
    ae.evaluate(ONE_STEP, ae.Checkpoint(folder), overwrite=True)
    assert ["--reasoning-parser" in start["arguments"] for start in fake_vllm.starts()] == [True, True, False]
