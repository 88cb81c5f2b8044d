"""Load training data with a trainer's own code, and write each row's text and the part of it that has a loss.

Run by the Python that has the trainer: loaders.py GIVEN.json GOT.json. Every trainer gets the settings that lie
beside the rows, and a tool template of Qwen's.
"""

import json
import re
import sys
from pathlib import Path

import yaml
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
given = json.loads(Path(sys.argv[1]).read_text())
tokenizer = AutoTokenizer.from_pretrained(MODEL)


def text(ids):
    return tokenizer.decode([token for token in ids if token >= 0])


def written_settings(path):
    return yaml.safe_load(Path(f"{path}.yaml").read_text())


def grpo(data, settings, advice):
    """The prompts as GRPOTrainer makes them, and as the unchanged template does when it is given the tools."""
    from trl import GRPOConfig, GRPOTrainer

    own = tokenizer.chat_template
    tokenizer.chat_template = re.search("{%.*%}", advice)[0] + own
    made = GRPOTrainer(MODEL, lambda **_: [], GRPOConfig(**settings), train_dataset=data, processing_class=tokenizer)
    prompts = made._tokenize_prompts([row["prompt"] for row in made.train_dataset])[0]
    for ids, row in zip(prompts, map(json.loads, Path("rl.jsonl").read_text().splitlines()), strict=True):
        how = {"tools": json.loads(row["tools"]), "chat_template": own, "add_generation_prompt": True}
        yield {"all": text(ids), "served": tokenizer.apply_chat_template(row["prompt"], tokenize=False, **how)}


def trl(path, kind):
    from datasets import load_dataset
    from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer, chat_template_utils

    tokenizer.chat_template = getattr(chat_template_utils, f"{given['template']}_chat_template")
    settings = {"output_dir": "trained", "use_cpu": True, "bf16": False, "report_to": "none"}
    data = load_dataset("json", data_files=path, split="train", cache_dir="cache")
    if kind == "rl":
        yield from grpo(data, settings | written_settings(path), Path(f"{path}.yaml").read_text())
        return
    trainer, config = (DPOTrainer, DPOConfig) if kind == "dpo" else (SFTTrainer, SFTConfig)
    made = trainer(
        MODEL, args=config(**settings, **written_settings(path)), train_dataset=data, processing_class=tokenizer
    )
    for row in made.train_dataset:
        if kind == "dpo":
            yield {
                "all": text(row["prompt_ids"]),
                "learnt": text(row["chosen_ids"]),
                "rejected": text(row["rejected_ids"]),
            }
        else:
            yield {"all": text(row["input_ids"]), "learnt": text(made.data_collator([row])["labels"][0].tolist())}


def llamafactory(path, kind):
    from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
    from llamafactory.hparams import DataArguments, ModelArguments
    from transformers import Seq2SeqTrainingArguments

    settings = written_settings(path)
    assert settings.pop("stage") == ("dpo" if kind == "dpo" else "sft")
    data = DataArguments(**settings, template="qwen", overwrite_cache=True)
    template = get_template_and_fix_tokenizer(tokenizer, data)
    model, training = ModelArguments(MODEL, cache_dir="cache"), Seq2SeqTrainingArguments("trained", use_cpu=True)
    for row in get_dataset(template, model, data, training, "rm" if kind == "dpo" else "sft", tokenizer)[
        "train_dataset"
    ]:
        side = "chosen_" * (kind == "dpo")
        found = {"all": text(row[f"{side}input_ids"]), "learnt": text(row[f"{side}labels"])}
        yield found | {"rejected": text(row.get("rejected_labels", []))}


def swift(path, kind):
    from huggingface_hub import snapshot_download
    from swift import get_processor, get_template, load_dataset

    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt"])
    processor = get_processor(folder, model_type="llama")
    settings = written_settings(path)
    dataset = load_dataset(settings.pop("dataset"), strict=settings.pop("strict"))[0]
    template = get_template(processor, template_type="qwen2_5", agent_template="hermes", **settings)
    template.set_mode("rlhf" if kind == "dpo" else "train")
    for row in map(template.encode, dataset):
        side = "chosen_" * (kind == "dpo")
        found = {"all": text(row[f"{side}input_ids"]), "learnt": text(row[f"{side}labels"])}
        yield found | {"rejected": text(row.get("rejected_labels", []))}


load = {"trl": trl, "llamafactory": llamafactory, "ms-swift": swift}[given["trainer"]]
Path(sys.argv[2]).write_text(json.dumps({kind: list(load(path, kind)) for kind, path in given["files"].items()}))
