"""Convert a Hugging Face language model to FP8, and compare it with itself in bfloat16.

pip install ".[cuda,transformers]"
python examples/fp8_language_model.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import math
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from xkern.torch import convert_model, register_attention

CONTEXT = 512


def perplexity(model, tokens):
    windows = [window for window in tokens.split(CONTEXT, dim=1) if window.shape[1] > 1]
    counts = [window.shape[1] - 1 for window in windows]
    losses = [model(window, labels=window).loss.item() for window in windows]
    return math.exp(sum(map(math.prod, zip(losses, counts, strict=True))) / sum(counts))


def generate(model, prompt, count, compiled):
    """The new tokens, and how many a second were made."""
    options = {"do_sample": False, "max_new_tokens": count, "min_new_tokens": count}
    if compiled:  # With a cache of fixed size, transformers compiles the step and replays a graph.
        torch.compiler.reset()
        options["cache_implementation"] = "static"
    if model.device.type != "cpu":  # The first calls compile kernels.
        for _ in range(2):
            model.generate(**prompt, **options)
    start = time.perf_counter()
    tokens = model.generate(**prompt, **options)[0, -count:].tolist()
    return tokens, count / (time.perf_counter() - start)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--text", type=Path, help="for the perplexity; default: Python's manual")
    parser.add_argument("--text-tokens", type=int, default=8192)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--compile", action="store_true", help="without this, Python sets the speed on a GPU"
    )
    arguments = parser.parse_args()
    if arguments.new_tokens < 1:
        parser.error("--new-tokens must be 1 or more")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    text = (
        arguments.text.read_text("utf-8")
        if arguments.text
        else topics["execmodel"] + topics["types"]
    )
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=arguments.text_tokens)
    tokens = tokens.input_ids.to(arguments.device)
    if tokens.shape[1] < 2:
        parser.error("the perplexity needs a text of two tokens or more")
    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(arguments.device)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    model.to(arguments.device).eval()

    def report(name):
        nbytes = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
        new, speed = generate(model, prompt, arguments.new_tokens, arguments.compile)
        print(
            f"{name}: perplexity {perplexity(model, tokens):.3f}, {speed:.1f} tokens/s,"
            f" {nbytes / 1e6:.0f} MB\n  {arguments.prompt + tokenizer.decode(new)!r}"
        )

    report("bfloat16")
    convert_model(model, fp8="inference")
    model.set_attn_implementation(register_attention())
    report("FP8")


if __name__ == "__main__":
    main()
