"""all-MiniLM-L6-v2 (Wang et al., 2020; Reimers and Gurevych, 2019) as a function in JAX.

It is a BERT of six layers whose tokens are averaged. The weights and the vocabulary are loaded by
name from huggingface.co. It needs the `text` extra.
"""

import jax
import jax.numpy as jnp
import numpy as np

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH = 6, 12, 384
FROZEN = 4  # layers that fine-tuning leaves alone, so that two CPU cores are enough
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


def lower(weights: dict, tokens: jax.Array) -> jax.Array:
    """Return each token's vector after the layers that stay frozen, (n, length, WIDTH)."""
    h = weights["embeddings.word_embeddings.weight"][tokens]
    h += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    h = _norm(weights, "embeddings", h + weights["embeddings.token_type_embeddings.weight"][0])
    for index in range(FROZEN):
        h = _layer(weights, f"encoder.layer.{index}", h, tokens > 0)
    return h


def upper(weights: dict, h: jax.Array, tokens: jax.Array) -> jax.Array:
    """Apply the other layers to the result of `lower`, and average the tokens, (n, WIDTH)."""
    real = tokens > 0
    for index in range(FROZEN, LAYERS):
        h = _layer(weights, f"encoder.layer.{index}", h, real)
    return jnp.einsum("nl,nlw->nw", real / real.sum(axis=1, keepdims=True), h)


def encode(weights: dict, tokens: jax.Array) -> jax.Array:
    """Return the mean of each text's token vectors, (n, WIDTH)."""
    return upper(weights, lower(weights, tokens), tokens)


def trainable(weights: dict) -> dict:
    """Return the parameters that `upper` reads."""
    layers = tuple(f"encoder.layer.{index}." for index in range(FROZEN, LAYERS))
    return {name: weight for name, weight in weights.items() if name.startswith(layers)}


def _norm(weights: dict, name: str, h: jax.Array) -> jax.Array:
    scaled = jax.nn.standardize(h, epsilon=1e-12)
    return scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]


def _layer(weights: dict, layer: str, h: jax.Array, real: jax.Array) -> jax.Array:
    """Apply one transformer layer to (n, length, WIDTH). `real` is False for padding."""

    def dense(name: str, h: jax.Array) -> jax.Array:
        return h @ weights[f"{layer}.{name}.weight"].T + weights[f"{layer}.{name}.bias"]

    (n, length), h = real.shape, h.reshape(-1, WIDTH)
    query, key, value = (
        dense(f"attention.self.{part}", h).reshape(n, length, HEADS, -1)
        for part in ("query", "key", "value")
    )
    mixed = jax.nn.dot_product_attention(query, key, value, mask=real[:, None, None, :])
    mixed = dense("attention.output.dense", mixed.reshape(-1, WIDTH))
    h = _norm(weights, f"{layer}.attention.output", h + mixed)
    wide = jax.nn.gelu(dense("intermediate.dense", h), approximate=False)
    h = _norm(weights, f"{layer}.output", h + dense("output.dense", wide))
    return h.reshape(n, length, WIDTH)


def trimmed(tokens: np.ndarray) -> np.ndarray:
    """Cut a batch down to its longest text, rounded up to a multiple of `STEP`."""
    return tokens[:, : -(-(tokens > 0).sum(axis=1).max() // STEP) * STEP]


def by_length(tokens: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """Deal rows into batches of like length, (batches, size). The last repeats its last row."""
    order = rows[np.argsort((tokens[rows] > 0).sum(axis=1), kind="stable")]
    return np.pad(order, (0, -len(order) % size), mode="edge").reshape(-1, size)


def embed(texts: list[str]) -> np.ndarray:
    """Return the frozen model's sentence embeddings, which have unit length."""
    weights, tokens, run = load_weights(), tokenise(texts), jax.jit(encode)
    vectors = np.empty((len(texts), WIDTH), np.float32)
    for rows in by_length(tokens, np.arange(len(texts)), 128):
        vectors[rows] = run(weights, trimmed(tokens[rows]))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
