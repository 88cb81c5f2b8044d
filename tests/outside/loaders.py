"""Load training data with a trainer's own code, and write each row's text and the part of it that has a loss.

Run by the Python that has the trainer: loaders.py GIVEN.json GOT.json. Every trainer gets Qwen's tool template.
"""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
given = json.loads(Path(sys.argv[1]).read_text())
tokenizer = AutoTokenizer.from_pretrained(MODEL)


def text(ids):
    return tokenizer.decode([token for token in ids if token >= 0])


def trl(path, kind):
    from datasets import load_dataset
    from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

    tokenizer.chat_template = Path(given["template"]).read_text()
    settings = {"output_dir": "trained", "max_length": None, "use_cpu": True, "bf16": False, "report_to": "none"}
    data = load_dataset("json", data_files=path, split="train", cache_dir="cache")
    trainer, config = (DPOTrainer, DPOConfig) if kind == "dpo" else (SFTTrainer, SFTConfig)
    made = trainer(MODEL, args=config(**settings), train_dataset=data, processing_class=tokenizer)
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

    where = {"dataset": Path(path).stem, "dataset_dir": str(Path(path).parent)}
    data = DataArguments(**where, template="qwen", cutoff_len=10**6, overwrite_cache=True, mask_history=kind == "sft")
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
    template = get_template(processor, template_type="qwen2_5", agent_template="hermes", max_length=10**6)
    template.set_mode("rlhf" if kind == "dpo" else "train")
    for row in map(template.encode, load_dataset([path], strict=True)[0]):
        side = "chosen_" * (kind == "dpo")
        found = {"all": text(row[f"{side}input_ids"]), "learnt": text(row[f"{side}labels"])}
        yield found | {"rejected": text(row.get("rejected_labels", []))}


load = {"trl": trl, "llamafactory": llamafactory, "ms-swift": swift}[given["trainer"]]
Path(sys.argv[2]).write_text(json.dumps({kind: list(load(path, kind)) for kind, path in given["files"].items()}))
