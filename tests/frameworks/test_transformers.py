"""Small Hugging Face models, with random weights, beside their own eager attention."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from xkern.torch import (
    Linear,
    convert_model,
    load_checkpoint,
    register_attention,
    transformers_attention,
)

SIZES = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
CONFIGS = {
    "llama": SIZES | HEADS,
    "gemma2": SIZES | HEADS | {"sliding_window": 4, "attn_logit_softcapping": 0.1},
    "bert": SIZES | {"num_attention_heads": 4},
    "gpt2": {"vocab_size": 50, "n_embd": 64, "n_layer": 1, "n_head": 4},
}
TOKENS = torch.randint(50, (2, 12), generator=torch.Generator().manual_seed(0))
PADDED = (torch.arange(12) >= torch.tensor([[0], [5]])).long()


def models(name, device="cpu"):
    """Ours in float16, and the same weights in float32 with eager attention."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name], initializer_range=0.1)
    exact = transformers.AutoModel.from_config(config, attn_implementation="eager")
    ours = copy.deepcopy(exact).to(device, torch.float16).eval()
    ours.set_attn_implementation(register_attention())
    assert ours.config._attn_implementation == "xkern"
    return ours, exact.half().to(device, torch.float32).eval()


def assert_near(ours, exact, error=0.004):
    assert ((ours - exact).norm(dim=-1) < error * exact.norm(dim=-1)).all()


@pytest.mark.parametrize("mask", [None, PADDED, PADDED.flip(1)], ids=["whole", "left", "right"])
@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_hidden_states(device, name, mask):
    tokens, mask = TOKENS.to(device), mask if mask is None else mask.to(device)
    ours, exact = (model(tokens, attention_mask=mask)[0] for model in models(name, device))
    assert ours.isfinite().all()
    real = ... if mask is None else mask.bool()
    assert_near(ours[real], exact[real])


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_a_cache_is_filled_in_steps(device, static, padded):
    ours, exact = models("llama", device)
    tokens, mask = TOKENS.to(device), (PADDED | (not padded)).to(device)
    cache = transformers.StaticCache(ours.config, 20) if static else transformers.DynamicCache()
    steps = [
        ours(tokens[:, start:end], attention_mask=mask[:, :end], past_key_values=cache)[0]
        for start, end in [(0, 8), (8, 11), (11, 12)]
    ]
    expected = exact(tokens, attention_mask=mask)[0]
    assert_near(torch.cat(steps, 1)[mask.bool()], expected[mask.bool()])


@pytest.mark.parametrize("masked", [False, True])
def test_a_position_bias_and_sinks(masked):
    torch.manual_seed(0)
    (q, k, v), bias = torch.randn(3, 1, 2, 5, 16).half(), torch.randn(1, 2, 5, 5)
    sinks, visible = torch.tensor([0.5, 2]), torch.ones(1, 1, 5, 5, dtype=torch.bool).tril()
    mask = visible if masked else None
    ours, _ = transformers_attention(None, q, k, v, mask, position_bias=bias, s_aux=sinks)
    scores = (q.float() @ k.float().mT / 4 + bias).masked_fill(~visible, -torch.inf)
    scores = torch.cat([scores, sinks.view(1, 2, 1, 1).expand(1, 2, 5, 1)], -1)
    assert_near(ours, (scores.softmax(-1)[..., :-1] @ v.float()).transpose(1, 2))


def test_what_attention_cannot_do_is_refused():
    ours, _ = models("bert")
    with pytest.raises(ValueError, match="q requires gradients"):
        ours(TOKENS)
    with torch.no_grad(), pytest.raises(ValueError, match=r"dropout is 0\.1"):
        ours.train()(TOKENS)
    q = torch.ones(1, 1, 2, 16).half()
    with pytest.raises(ValueError, match="cannot apply indices"):
        transformers_attention(None, q, q, q, None, indices=torch.zeros(1))
    with pytest.raises(ValueError, match="needs four axes"):
        transformers_attention(None, q, q, q, torch.ones(1, 2))


@torch.no_grad()
def test_a_converted_model_compiles_whole(compiled, device):
    ours, _ = models("llama", device)
    convert_model(ours, fp8="inference")
    inputs = {"input_ids": TOKENS.to(device), "attention_mask": PADDED.to(device)}
    assert compiled(ours)(**inputs, use_cache=False)[0].equal(ours(**inputs)[0])


@pytest.mark.parametrize(("name", "layers"), [("llama", 14), ("gpt2", 4)])
@torch.no_grad()
def test_a_model_is_converted_saved_and_loaded(tmp_path, name, layers):
    (ours, exact), (fresh, _) = models(name), models(name)
    convert_model(ours, fp8="inference").save_pretrained(tmp_path)
    assert sum(isinstance(each, Linear) for each in ours.modules()) == layers
    assert_near(ours(TOKENS)[0], exact(TOKENS)[0], 0.15)
    assert load_checkpoint(fresh, tmp_path)(TOKENS)[0].equal(ours(TOKENS)[0])


def language_model(name, device="cpu"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name])
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@torch.no_grad()
def test_a_language_model_is_rounded_for_its_own_text(device, name):
    exact, tokens = language_model(name, device), TOKENS.to(device)
    exact.generation_config.num_beams = 3
    random_state = torch.get_rng_state()
    ours, again, nearest = (
        convert_model(copy.deepcopy(exact), fp8="inference", calibration=calibration)
        for calibration in (None, None, False)
    )
    assert torch.get_rng_state().equal(random_state)
    assert ours.generation_config.num_beams == 3
    assert ours(tokens).logits.equal(again(tokens).logits)
    error, plain = ((each(tokens).logits - exact(tokens).logits).norm() for each in (ours, nearest))
    assert error < 0.9 * plain


def test_a_wrapped_language_model_is_rounded_as_the_bare_one():
    bare, inner = language_model("llama"), language_model("llama")
    inner.generation_config.num_beams = 3
    wrapper = torch.compile(inner, backend=lambda *_: pytest.fail("conversion compiled the model"))
    for model in (bare, wrapper):
        convert_model(model, fp8="inference")
    assert inner.generation_config.num_beams == 3
    assert inner(TOKENS).logits.equal(bare(TOKENS).logits)


def test_a_language_model_that_gives_nan_is_converted():
    model = language_model("llama")
    model.model.embed_tokens.weight.data[:25] = torch.nan
    convert_model(model, fp8="inference")
    assert model.model.layers[1].mlp.up_proj.weight.isfinite().all()


@torch.no_grad()
def test_a_saved_model_names_its_format_and_is_loaded_with_no_16_bit_weight(tmp_path):
    ours = language_model("llama")
    convert_model(ours, fp8="inference", calibration=False).save_pretrained(tmp_path)
    saved = transformers.AutoConfig.from_pretrained(tmp_path)
    assert saved.quantization_config == {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": ["lm_head"],
    }
    with torch.device("meta"):
        fresh = transformers.AutoModelForCausalLM.from_config(saved)
    assert load_checkpoint(fresh, tmp_path)(TOKENS).logits.equal(ours(TOKENS).logits)


def test_a_model_that_cannot_generate_is_told_the_remedy():
    model = language_model("llama")
    model.model.norm = None
    with pytest.raises(RuntimeError, match="or calibration=False"):
        convert_model(model, fp8="inference")
    assert not any(isinstance(each, Linear) for each in model.modules())


@torch.no_grad()
def test_t5_casts_to_the_type_of_a_weight():
    torch.manual_seed(0)
    config = transformers.T5Config(vocab_size=50, d_model=64, d_ff=96, d_kv=16, num_layers=1)
    exact = transformers.T5EncoderModel(config).eval()
    ours = convert_model(copy.deepcopy(exact), fp8="inference")
    assert_near(ours(TOKENS)[0], exact(TOKENS)[0], 0.15)
