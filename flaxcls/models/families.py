"""How the encoder families differ, as data: config fields, weight names and heads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flaxcls.errors import UserError


@dataclass(frozen=True)
class Family:
    """One `transformers` model type. Names map our modules to theirs, below `prefix`."""

    prefix: str
    export_class: str
    encoder_names: Mapping[str, str]
    head_names: Mapping[str, str]
    head_activation: str
    # Config fields by BERT's name for them, where this family has another.
    fields: Mapping[str, str] = field(default_factory=dict)
    embedding_width_field: str = "hidden_size"
    positions_follow_padding_id: bool = False
    drops_head_input: bool = False
    drops_attention_output: bool = True


_BERT_NAMES = {
    "embeddings.words": "embeddings.word_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.types": "embeddings.token_type_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
    "embeddings.projection": "embeddings_project",
    "layers.{}.attention.query": "encoder.layer.{}.attention.self.query",
    "layers.{}.attention.key": "encoder.layer.{}.attention.self.key",
    "layers.{}.attention.value": "encoder.layer.{}.attention.self.value",
    "layers.{}.attention.output": "encoder.layer.{}.attention.output.dense",
    "layers.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "layers.{}.expand": "encoder.layer.{}.intermediate.dense",
    "layers.{}.contract": "encoder.layer.{}.output.dense",
    "layers.{}.output_norm": "encoder.layer.{}.output.LayerNorm",
}
_DISTILBERT_NAMES = _BERT_NAMES | {
    "layers.{}.attention.query": "transformer.layer.{}.attention.q_lin",
    "layers.{}.attention.key": "transformer.layer.{}.attention.k_lin",
    "layers.{}.attention.value": "transformer.layer.{}.attention.v_lin",
    "layers.{}.attention.output": "transformer.layer.{}.attention.out_lin",
    "layers.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
    "layers.{}.expand": "transformer.layer.{}.ffn.lin1",
    "layers.{}.contract": "transformer.layer.{}.ffn.lin2",
    "layers.{}.output_norm": "transformer.layer.{}.output_layer_norm",
}
_ROBERTA = Family(
    prefix="roberta",
    export_class="RobertaForSequenceClassification",
    encoder_names=_BERT_NAMES,
    head_names={"dense": "classifier.dense", "output": "classifier.out_proj"},
    head_activation="tanh",
    positions_follow_padding_id=True,
    drops_head_input=True,
)
FAMILIES = {
    "bert": Family(
        prefix="bert",
        export_class="BertForSequenceClassification",
        encoder_names=_BERT_NAMES,
        head_names={"dense": "bert.pooler.dense", "output": "classifier"},
        head_activation="tanh",
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, export_class="XLMRobertaForSequenceClassification"),
    "electra": replace(
        _ROBERTA,
        prefix="electra",
        export_class="ElectraForSequenceClassification",
        head_activation="gelu",
        embedding_width_field="embedding_size",
        positions_follow_padding_id=False,
    ),
    "distilbert": Family(
        prefix="distilbert",
        export_class="DistilBertForSequenceClassification",
        encoder_names=_DISTILBERT_NAMES,
        head_names={"dense": "pre_classifier", "output": "classifier"},
        head_activation="relu",
        fields={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
            "classifier_dropout": "seq_classif_dropout",
        },
        drops_attention_output=False,
    ),
}
ACTIVATION_NAMES = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "tanh")


class DropoutRates(NamedTuple):
    """The rate at each kind of site; None where dropout is off, so that no bits are drawn."""

    hidden: Any = None
    attention: Any = None
    head: Any = None


@dataclass(frozen=True)
class Architecture:
    """Everything about a checkpoint that shapes the computation."""

    model_type: str
    vocabulary: int
    embedding_width: int
    width: int
    inner_width: int
    layers: int
    heads: int
    activation: str
    norm_epsilon: float
    position_count: int
    first_position: int
    type_count: int
    init_scale: float
    dropout: DropoutRates

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def max_length(self) -> int:
        return self.position_count - self.first_position


def read_architecture(config: Mapping[str, Any]) -> Architecture:
    """From a complete `transformers` config. The model type decides, never the model's name."""
    family = find_family(config.get("model_type"))
    config = {**config, **{ours: config[theirs] for ours, theirs in family.fields.items()}}
    supported = {
        "hidden_act": ACTIVATION_NAMES,
        "position_embedding_type": (None, "absolute"),
        "is_decoder": (None, False),
    }
    for name, values in supported.items():
        if config.get(name) not in values:
            raise UserError(f"Models with {name}={config[name]!r} are not supported.")
    hidden_dropout, head_dropout = config["hidden_dropout_prob"], config.get("classifier_dropout")
    return Architecture(
        model_type=config["model_type"],
        vocabulary=config["vocab_size"],
        embedding_width=config[family.embedding_width_field],
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        activation=config["hidden_act"],
        norm_epsilon=config.get("layer_norm_eps", 1e-12),
        position_count=config["max_position_embeddings"],
        first_position=config["pad_token_id"] + 1 if family.positions_follow_padding_id else 0,
        type_count=config.get("type_vocab_size", 0),
        init_scale=config["initializer_range"],
        dropout=DropoutRates(
            hidden=hidden_dropout,
            attention=config["attention_probs_dropout_prob"],
            head=hidden_dropout if head_dropout is None else head_dropout,
        ),
    )


def find_family(model_type: str | None) -> Family:
    if model_type not in FAMILIES:
        raise UserError(
            f"Models of type {model_type!r} are not supported; these are: {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]
