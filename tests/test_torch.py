"""What PyTorch's users expect of tensors. Each test runs on the emulator, and on a card where there is one."""

import warnings
from dataclasses import replace

import pytest
from inputs import INF, MUH

import muhlab

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:no GPU is in use")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    torch.manual_seed(0)
    return request.param


def same(got, expected):
    return all(torch.equal(one, other) for one, other in zip(got, expected, strict=True))


def test_a_lazy_negation_counts_also_after_warm_calls_of_that_layout(place):
    z = torch.randn(4, 50, dtype=torch.complex64, device=place)
    for x in (z.imag, z.imag, z.conj().imag, z.conj().imag, z.imag):
        assert same(muhlab.topk(x, 3), torch.topk(x, 3))
        assert torch.equal(muhlab.radix_sort(x[0]), x[0].sort().values)
        assert torch.equal(muhlab.reduce_by_key(torch.arange(50, device=place), x[0])[1], x[0])
    lengths = torch._neg_view(torch.full((4,), -2, device=place))
    assert same(muhlab.topk(z.imag, 2, lengths=lengths), torch.topk(z.imag[:, :2], 2))


def test_a_sparse_tensor_is_refused(place):
    with pytest.raises(TypeError, match="pass a dense one"):
        muhlab.radix_sort(torch.ones(3, device=place).to_sparse())


def test_top_k_s_values_carry_gradients(place):
    x = torch.tensor([1.0, 3, 2], device=place, requires_grad=True)
    for _ in range(2):
        muhlab.topk(x.detach(), 2)
    (muhlab.topk(x, 2).values.sum() + x.sum() / 2).backward()
    assert x.grad.tolist() == [0.5, 1.5, 1.5]


def test_padding_has_no_gradient(place):
    x = torch.tensor([[1.0, 4], [3, 6], [2, 5]], device=place, requires_grad=True)
    values = muhlab.topk(x, 4, dim=0, lengths=[2, 0]).values
    assert values.T.tolist() == [[3, 1, -INF, -INF], [-INF] * 4]
    values.backward(torch.arange(1.0, 9, device=place).view(4, 2))
    assert x.grad.tolist() == [[3, 0], [1, 0], [0, 0]]


def test_a_call_that_cannot_carry_gradients_warns_each_time(place):
    keys, values = torch.arange(3.0, device=place), torch.arange(3.0, device=place, requires_grad=True)
    for call in (muhlab.scan_by_key, muhlab.reduce_by_key, muhlab.radix_sort, muhlab.merge):
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("error", ".* requires grad")
            call(keys, values), call(keys, values)
        for _ in range(2):
            with pytest.warns(UserWarning, match="requires grad") as caught:
                call(keys, values)
            assert __file__ in {warning.filename for warning in caught}


def test_dim_is_pytorch_s(place):
    x = torch.randn(5, 4, 6, device=place)
    for dim in range(-3, 3):
        best = muhlab.topk(x, 2, dim=dim, largest=False)
        assert same(best, torch.topk(x, 2, dim=dim, largest=False)) and best.indices.is_contiguous()


def test_top_k_compiles_into_one_graph(place):
    device = muhlab.gpu() if place == "cuda" else muhlab.emulator()
    policy = muhlab.fit(replace(muhlab.selectors.batched_topk(MUH), strategy="sampled"), device)

    def step(x, lengths):
        best = muhlab.topk(2 * x, 3)
        padded = muhlab.topk(x, 9, dim=0, lengths=lengths, policy=policy, device=device)
        return best.values + 1, best.indices, *padded

    compiled = torch.compile(step, fullgraph=True, backend="inductor" if place == "cuda" else "aot_eager")
    for rows, wants_gradient in ((4, False), (6, False), (7, True)):
        x = torch.randn(rows, 40, device=place, requires_grad=wants_gradient)
        lengths = torch.randint(5, (40,), device=place)
        got, expected = compiled(x, lengths), step(x, lengths)
        assert same(got, expected) and same(got[:2], (2 * x.topk(3).values + 1, x.topk(3).indices))
    assert same(*(torch.autograd.grad(found[0].sum(), x) for found in (got, expected)))


def test_the_other_kernels_run_between_graphs_at_changing_sizes(place):
    def step(keys):
        return 2 * muhlab.rle_encode(muhlab.radix_sort(keys % 3))[1]

    torch._dynamo.reset()
    compiled = torch.compile(step, backend="eager")
    for size in (30, 60, 90):
        assert compiled(torch.arange(size, device=place)).tolist() == [2 * size // 3] * 3
