"""A recurrent model as a hub repository would bring it. The tests copy this file into a model's folder."""

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast


class DecayConfig(PreTrainedConfig):
    model_type = "decay"
    vocab_size: int = 277
    forgets_its_cache: bool = False


class DecayModel(PreTrainedModel):
    config_class = DecayConfig

    def __init__(self, config):
        super().__init__(config)
        self.embed, self.head = nn.Embedding(config.vocab_size, 16), nn.Linear(16, config.vocab_size)
        self.post_init()

    def forward(self, input_ids, past_key_values=None, **_):
        states = [0 if past_key_values is None or self.config.forgets_its_cache else past_key_values]
        for x in self.embed(input_ids).unbind(1):
            states.append(0.8 * states[-1] + 50 * x)
        return CausalLMOutputWithPast(logits=self.head(torch.stack(states[1:], 1)), past_key_values=states[-1])
