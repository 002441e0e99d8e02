"""Tiny random encoders that transformers builds and saves."""

import torch
import transformers

from tests.models.encoders.tiny import HEADS, INNER_WIDTH, PIECES, WIDTH, write_tokenizer

SIZES = {
    "vocab_size": len(PIECES),
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": 2,
    "max_position_embeddings": 302,
    "pad_token_id": 1,
}
INNER = {"intermediate_size": INNER_WIDTH}
MODERN = INNER | {"local_attention": 22, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"}
MODERN |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
FAMILIES = {
    "bert": INNER,
    "distilbert": {"hidden_dim": INNER_WIDTH},
    "roberta": INNER | {"layer_norm_eps": 1e-5},
    "xlm-roberta": INNER | {"hidden_act": "gelu_new"},
    "camembert": INNER,
    "mpnet": INNER,
    "modernbert": MODERN,
    "modernbert with biases": MODERN
    | dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True),
    "qwen3": INNER | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 40},
}


def written(folder, name, auto_class, **fields):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name.split()[0], **SIZES | FAMILIES[name] | fields)
    model = auto_class.from_config(config).eval()
    with torch.no_grad():  # the usual start leaves attention flat, and biases at 0
        for key, values in model.named_parameters():
            if values.ndim == 1:
                values += torch.randn_like(values) / 5
            else:
                values.normal_(std=1 if "embed" in key or "relative" in key else values.shape[1] ** -0.5)
    model.save_pretrained(folder)
    return model, write_tokenizer(folder, 300)
