"""LoRA on Hugging Face models, against PEFT."""

import copy
import json
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file

import torch_models
import weft

# The base model, its targets, and the weights that are trained whole.
RECIPES = {
    "classifier": (torch_models.distilbert, ["q_lin", "v_lin"], ["classifier"]),
    "gpt2": (torch_models.gpt2, ["c_attn", "c_proj"], []),
    "tied_head": (torch_models.gpt2, ["lm_head", "c_fc"], ["*.c_fc.bias", "ln_f"]),
}


def train(case, model, **keys):
    """Three rounds over two sites. Returns the run, and inputs that it has not seen."""
    inputs, labels = case.data(0)
    job = {
        "model": keys,
        "train": {
            "dataset": "rows",
            "loss": "cross_entropy",
            "optimizer": {"type": "sgd", "lr": 0.1},
        },
        "federation": {"rounds": 3},
        "simulate": {
            "sites": 2,
            "in_process": True,
            "features": inputs,
            "labels": next(iter(labels.values()), inputs["input_ids"]),
        },
    }
    plan = weft.from_torch(model, (), inputs, case.free)
    return weft.train(job, "run", model=plan, progress=False), case.data(1)[0]


def assert_gives(model, inputs, expected):
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(**inputs).logits, expected, rtol=0, atol=1e-4)


def weft_logits(run, inputs):
    return torch.as_tensor(run.predict(inputs))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", RECIPES)
def test_peft_loads_the_adapter_and_pytorch_the_merged_weights(name):
    torch.manual_seed(0)
    make, targets, whole = RECIPES[name]
    case = make()
    lora = {"rank": 2, "alpha": 6, "targets": targets, "train": whole, "dropout": 0.1}
    run, inputs = train(case, case.model, lora=lora)
    expected = weft_logits(run, inputs)
    assert not torch.allclose(case.model.eval()(**inputs).logits, expected, atol=1e-2)
    loaded = peft.PeftModel.from_pretrained(copy.deepcopy(case.model), "run/adapter")
    assert_gives(loaded, inputs, expected)

    if name == "tied_head":
        case.model.lm_head.weight = copy.deepcopy(case.model.lm_head.weight)
    run.export("merged.safetensors")
    case.model.load_state_dict(load_file("merged.safetensors"))
    assert_gives(case.model, inputs, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "dtype"), [("classifier", torch.float32), ("gpt2", torch.bfloat16)]
)
def test_a_model_that_peft_has_wrapped_needs_no_lora_line(name, dtype):
    torch.manual_seed(0)
    make, targets, whole = RECIPES[name]
    case = make()
    base = copy.deepcopy(case.model.to(dtype)).float()
    config = peft.LoraConfig(
        r=2,
        lora_alpha=6,
        lora_dropout=0.1,
        target_modules=targets,
        modules_to_save=whole or None,
        rank_pattern={targets[1]: 3},
        use_rslora=True,
    )
    wrapped = peft.get_peft_model(case.model, config)
    run, inputs = train(case, wrapped)
    expected = weft_logits(run, inputs)
    received = [line["work"][0]["received_bytes"] for line in run.metrics]
    trained = sum(4 * value.numel() for value in wrapped.parameters() if value.requires_grad)
    assert max(received) < trained

    wrapped.load_state_dict(run.state_dict())
    assert_gives(wrapped.float(), inputs, expected)
    assert json.loads(Path("run/adapter/adapter_config.json").read_text())["lora_dropout"] == 0.1
    loaded = peft.PeftModel.from_pretrained(copy.deepcopy(base), "run/adapter")
    assert_gives(loaded, inputs, expected)
    run.export("merged.safetensors")
    base.load_state_dict(load_file("merged.safetensors"))
    assert_gives(base, inputs, expected)


def test_another_kind_of_adapter_trains_and_is_not_merged():
    torch.manual_seed(0)
    case = torch_models.distilbert()
    config = peft.LoraConfig(r=2, target_modules=["q_lin"], use_dora=True)
    wrapped = peft.get_peft_model(case.model, config)
    run, inputs = train(case, wrapped)
    assert not Path("run/adapter").exists()
    wrapped.load_state_dict(run.state_dict())
    assert_gives(wrapped, inputs, weft_logits(run, inputs))
    with pytest.raises(weft.Error, match="not plain LoRA"):
        run.export("merged.safetensors")
