"""Keeps a transformers model's KV cache on the host between tokens, and checks that it generates the same text.

The model is a small Llama with random weights. With no GPU, it runs on the CPU.
"""

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

import cuferry

TOKENS = 24


class HostCache:
    """Pinned room for the keys and values of every layer."""

    def __init__(self, config: LlamaConfig, batch: int, longest: int) -> None:
        shape = (2 * config.num_hidden_layers, batch, config.num_key_value_heads, longest, config.head_dim)
        self.room = cuferry.view(cuferry.pinned(shape, torch.bfloat16))

    def move_out(self, cache: DynamicCache) -> torch.Size:
        tensors = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        # One launch for all the layers. The copy keeps their tensors until it has ended.
        cuferry.copy(tensors, self.room[:, :, :, : tensors[0].shape[2]], non_blocking=True)
        for layer in cache.layers:
            layer.keys = layer.values = None
        return tensors[0].shape

    def move_in(self, cache: DynamicCache, shape: torch.Size, device: str) -> None:
        tensors = [torch.empty(shape, dtype=torch.bfloat16, device=device) for _ in range(2 * len(cache.layers))]
        cuferry.copy(self.room[:, :, :, : shape[2]], tensors, non_blocking=True)
        for layer, keys, values in zip(cache.layers, tensors[::2], tensors[1::2]):
            layer.keys, layer.values = keys, values


def generate(model: LlamaForCausalLM, prompt: torch.Tensor, host: HostCache | None) -> torch.Tensor:
    cache, tokens = DynamicCache(), [prompt]
    for _ in range(TOKENS):
        tokens.append(model(tokens[-1], past_key_values=cache).logits[:, -1:].argmax(-1))
        if host:
            shape = host.move_out(cache)
            # Another request would have the memory now.
            torch.full((2 * len(cache.layers), *shape), torch.nan, dtype=torch.bfloat16, device=prompt.device)
            host.move_in(cache, shape, str(prompt.device))
    return torch.cat(tokens, 1)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=1000,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    model = LlamaForCausalLM(config).to(device, torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (2, 16), device=device)
    plain = generate(model, prompt, None)
    offloaded = generate(model, prompt, HostCache(config, len(prompt), plain.shape[1]))
    if not torch.equal(plain, offloaded) or len(plain[0].unique()) < TOKENS // 2:
        raise SystemExit(f"without and with offloading:\n{plain}\n{offloaded}")
    print(f"{TOKENS} tokens are the same with the cache on the host, on {device}")


if __name__ == "__main__":
    with torch.inference_mode():
        main()
