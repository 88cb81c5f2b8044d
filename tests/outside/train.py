"""Has the real Hugging Face Trainer save checkpoints of a tiny random model: whole, as LoRA, and as DoRA."""

import json
import sys
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
config = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
base = Path("base").absolute()
LlamaForCausalLM(config).save_pretrained(base)
tokenizer.save_pretrained(base)
tokenizer.chat_template, tokenizer.eos_token = json.loads(Path(sys.argv[1]).read_text()), "<|endoftext|>"
for name, adapter in {"full": None, "lora": LoraConfig(r=2), "dora": LoraConfig(r=2, use_dora=True)}.items():
    model = LlamaForCausalLM.from_pretrained(base)
    settings = TrainingArguments(name, max_steps=2, save_steps=1, learning_rate=0.1, report_to=[], use_cpu=True)
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    Trainer(
        get_peft_model(model, adapter) if adapter else model, settings, train_dataset=rows, processing_class=tokenizer
    ).train()
Path(sys.argv[2]).write_text("null")
