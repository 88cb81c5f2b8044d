#!/usr/bin/env bash
# Record the demo's replies again with the `vllm` on the PATH. Arguments are model sizes (default: both).
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(mktemp -d)
for size in ${*:-360M 1.7B}; do
  .venv/bin/agenteval run --model_path "HuggingFaceTB/SmolLM2-$size-Instruct" --name "SmolLM2-$size" \
    --data_path data/demo/testset.jsonl --output_dir "$out" --chat_template agenteval/configs/chatml-tools.jinja \
    --output_length 192 --max_model_len 4096 --concurrency 16 --timeout 1800 --vllm_args=--enforce-eager
  cp "$out/infer_out/SmolLM2-$size.jsonl" data/demo/
done
rm -r "$out"
