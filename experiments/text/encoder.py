"""all-MiniLM-L6-v2 (Wang et al., 2020; Reimers and Gurevych, 2019) as a function in JAX.

It is a BERT of six layers whose tokens are averaged. The weights and the vocabulary are loaded by
name from huggingface.co. It needs the `text` extra.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH = 6, 12, 384
LONGEST, STEP = 48, 8  # tokens; a batch is padded to a multiple of the step, so few shapes compile


def load_weights() -> dict[str, jax.Array]:
    """Return the pretrained parameters, under their published names."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download(NAME, "model.safetensors"))
    unused = ("pooler", "embeddings.position_ids")
    return {name: jnp.asarray(w) for name, w in weights.items() if not name.startswith(unused)}


def tokenise(texts: list[str]) -> np.ndarray:
    """Return each text's token numbers, (n, LONGEST), padded with 0."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding(length=LONGEST)
    return np.array([coded.ids for coded in tokenizer.encode_batch(list(texts))], np.int32)


def encode(weights: dict, tokens: jax.Array) -> jax.Array:
    """Return the mean of each text's token vectors, (n, WIDTH)."""

    def dense(name: str, h: jax.Array) -> jax.Array:
        return h @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, h: jax.Array) -> jax.Array:
        scaled = jax.nn.standardize(h, epsilon=1e-12)
        return scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    (n, length), real = tokens.shape, tokens > 0
    h = weights["embeddings.word_embeddings.weight"][tokens]
    h += weights["embeddings.position_embeddings.weight"][:length]
    h = norm("embeddings", h + weights["embeddings.token_type_embeddings.weight"][0])
    h = h.reshape(n * length, WIDTH)
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        query, key, value = (
            dense(f"{layer}.attention.self.{part}", h).reshape(n, length, HEADS, -1)
            for part in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(query, key, value, mask=real[:, None, None, :])
        mixed = dense(f"{layer}.attention.output.dense", mixed.reshape(n * length, WIDTH))
        h = norm(f"{layer}.attention.output", h + mixed)
        wide = jax.nn.gelu(dense(f"{layer}.intermediate.dense", h), approximate=False)
        h = norm(f"{layer}.output", h + dense(f"{layer}.output.dense", wide))
    shares = real / real.sum(axis=1, keepdims=True)
    return jnp.einsum("nl,nlw->nw", shares, h.reshape(n, length, WIDTH))


def trimmed(tokens: np.ndarray) -> np.ndarray:
    """Cut a batch down to its longest text, rounded up to a multiple of `STEP`."""
    return tokens[:, : -(-(tokens > 0).sum(axis=1).max() // STEP) * STEP]


def in_batches(fn: functools.partial, tokens: np.ndarray, size: int = 128) -> np.ndarray:
    """Apply a jitted function of tokens to all the texts, in batches of like length."""
    order = np.argsort((tokens > 0).sum(axis=1), kind="stable")
    padded = np.pad(order, (0, -len(order) % size), mode="edge").reshape(-1, size)
    found = np.concatenate([fn(trimmed(tokens[rows])) for rows in padded])
    return found[: len(order)][np.argsort(order)]


def embed(texts: list[str]) -> np.ndarray:
    """Return the frozen model's sentence embeddings, which have unit length."""
    vectors = in_batches(functools.partial(jax.jit(encode), load_weights()), tokenise(texts))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
