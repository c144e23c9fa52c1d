"""Stand-ins as folders that mlx-lm loads."""

import json

import gguf


def as_mlx_folder(path):
    """Write the stand-in that this GGUF holds in Hugging Face's layout."""
    import tokenizers
    from safetensors.numpy import save_file

    reader, folder = gguf.GGUFReader(path), path.with_suffix("")
    folder.mkdir(exist_ok=True)
    field = {
        name.removeprefix("tokenizer.").removeprefix("ggml."): each.contents() for name, each in reader.fields.items()
    }
    tokens = field["tokens"]
    special = [token for token, kind in zip(tokens, field["token_type"], strict=True) if kind == gguf.TokenType.CONTROL]
    merges = [tuple(merge.split(" ")) for merge in field["merges"]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    named = {"eos_token": tokens[field["eos_token_id"]]}
    if field["add_bos_token"]:
        bos = named["bos_token"] = tokens[field["bos_token_id"]]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            f"{bos} $A", special_tokens=[(bos, field["bos_token_id"])]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **named}))
    (folder / "chat_template.jinja").write_text(field["chat_template"])
    width = field["llama.embedding_length"]
    config = {"model_type": "llama", "hidden_size": width, "intermediate_size": width, "vocab_size": len(tokens)}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "rms_norm_eps": 1e-5, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 8192}))
    save_file({_name(tensor.name): tensor.data.copy() for tensor in reader.tensors}, folder / "model.safetensors")
    return folder


_NAMES = {
    "token_embd": "model.embed_tokens",
    "output": "lm_head",
    "output_norm": "model.norm",
    "blk.0.attn_norm": "model.layers.0.input_layernorm",
    "blk.0.ffn_norm": "model.layers.0.post_attention_layernorm",
    **{f"blk.0.attn_{part}": f"model.layers.0.self_attn.{part[0]}_proj" for part in ("q", "k", "v", "output")},
    **{f"blk.0.ffn_{part}": f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def _name(in_gguf):
    return _NAMES[in_gguf.removesuffix(".weight")] + ".weight"
