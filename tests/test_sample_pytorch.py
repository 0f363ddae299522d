"""The sampler in a PyTorch program: beside transformers, compiled, and in a CUDA graph."""

import numpy as np
import pytest
from sampling import other_policy

import muhlab
from muhlab.lab import workloads

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:no GPU is in use")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 50},
        {"top_k": 700, "temperature": 2.0},
        {"top_p": 0.9},
        {"top_p": 0.0},
        {"min_p": 0.05, "temperature": 1.5},
        {"temperature": 0.8, "top_k": 50, "top_p": 0.9},
        {"temperature": 1.5, "top_k": 1000, "top_p": 0.95, "min_p": 0.002},
    ],
    ids=str,
)
def test_the_kept_values_are_those_of_transformers(dtype, options):
    """Values and not ids, since it cuts ties differently. It gets float64, where its own sums are exact enough."""
    transformers = pytest.importorskip("transformers")
    processors = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    logits = torch.from_numpy(workloads.logits(4, 5000)).to(getattr(torch, dtype))
    scores = logits.double()
    for name in (name for name in processors if name in options):
        scores = processors[name](options[name])(None, scores)
    theirs = logits.masked_fill(scores == -np.inf, -np.inf)
    assert torch.equal(muhlab.truncate(logits, **options).sort().values, theirs.sort().values)


def test_both_calls_compile_into_one_graph(place):
    device = muhlab.gpu() if place == "cuda" else muhlab.emulator()
    policy = other_policy(device)

    def decode(logits, top_k, seed, step):
        return (
            muhlab.sample(2 * logits, temperature=0.8, top_k=top_k, top_p=0.9, seed=seed, step=step) + 1,
            muhlab.sample(logits.half(), seed=top_k, step=top_k[0], policy=policy, device=device),
            muhlab.truncate(logits, top_k=top_k, min_p=0.1),
        )

    compiled = torch.compile(decode, fullgraph=True, backend="inductor" if place == "cuda" else "aot_eager")
    for step, (rows, seed) in enumerate([(4, 2**62 + 5), (6, 7), (6, 8)]):
        logits = torch.from_numpy(workloads.synthetic_rows("normal", rows, 300)).to(place)
        arguments = logits, torch.arange(rows, device=place) * 9, seed, step
        assert all(map(torch.equal, compiled(*arguments), decode(*arguments)))


def test_compiled_calls_without_a_seed_differ(place):
    twice = torch.compile(lambda x: (muhlab.sample(x), muhlab.sample(x)), fullgraph=True, backend="aot_eager")
    zeros = torch.zeros(8, 300, device=place)
    assert len({tuple(tokens.tolist()) for _ in range(2) for tokens in twice(zeros)}) == 4


@pytest.mark.gpu
@pytest.mark.parametrize("length", [1000, 50257])
def test_a_replayed_graph_draws_the_tokens_of_plain_calls(gpu, length):
    zeros, step = torch.zeros(2, length, device="cuda"), torch.zeros((), dtype=torch.int64, device="cuda")
    how = {"top_p": torch.full((2,), 0.9, device="cuda"), "seed": 7, "device": gpu}
    plain = [muhlab.sample(zeros, step=at, **how).tolist() for at in range(100)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tokens, kept = muhlab.sample(zeros, step=step, **how), muhlab.truncate(zeros, top_p=0.25, device=gpu)
        step += 1
        with pytest.raises(ValueError, match="seed is None while a CUDA graph is captured"):
            muhlab.sample(zeros, device=gpu)
    for expected in plain:
        graph.replay()
        assert tokens.tolist() == expected
    assert len(set(map(tuple, plain))) > 95 and (kept == 0).sum(1).tolist() == [-(-length // 4)] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("sms", [None, 16])
def test_a_call_takes_its_place_in_the_stream_and_does_not_wait(sms):
    if sms and (muhlab.gpu().profile.vendor != "nvidia" or muhlab.gpu().profile.arch_version < 90):
        pytest.skip("needs green contexts")
    logits = torch.from_numpy(workloads.logits(8, 50257)).cuda()
    how = {"top_k": torch.arange(8, device="cuda"), "seed": 1, "device": muhlab.gpu(sms=sms)}
    muhlab.sample(logits, **how)  # so that the last call is a warm one
    expected, late = muhlab.sample(logits, **how), torch.zeros_like(logits)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(300_000_000)
        tokens = muhlab.sample(late.copy_(logits), **how)
        assert not stream.query()
        assert torch.equal(tokens, expected)
