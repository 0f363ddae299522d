"""Tensors that only stand for their items: a call reads the plain tensor or refuses, and never takes address 0."""

import pytest
from cupy_card import Card

import muhlab
from muhlab.devices import arrays
from muhlab.runtime import executor

torch = pytest.importorskip("torch")
collectives = pytest.importorskip("torch.distributed._functional_collectives")
pytestmark = pytest.mark.filterwarnings("ignore:no GPU is in use")
TWICE = "__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"


class Lazy(torch.Tensor):
    """An operation on it gives a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device, **layout)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        result = operation(args[0].inner, *args[1:], **kwargs or {})
        return cls(result) if cls is Sealed or operation is torch.ops.aten.detach.default else result


class Sealed(Lazy):
    """An operation on it gives another."""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    torch.manual_seed(0)
    return torch.randn(4, 50, device=request.param)[1:]


@pytest.fixture
def spread(x, tmp_path):
    """Makes a DTensor, over a group of one process."""
    tensors = pytest.importorskip("torch.distributed.tensor")
    if not hasattr(tensors, "DTensor"):
        pytest.skip("needs PyTorch 2.5")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("nccl" if x.is_cuda else "gloo", store=store, rank=0, world_size=1)
    mesh = tensors.init_device_mesh(x.device.type, (1,))
    yield lambda tensor, sharded=True: tensors.DTensor.from_local(
        tensor, mesh, [tensors.Shard(0) if sharded else tensors.Replicate()]
    )
    torch.distributed.destroy_process_group()


def calls(x, wrap):
    """Each has a wrapper in one role."""
    counts, out = torch.tensor([9, 3, 50], device=x.device), torch.zeros_like(x[0])
    twice = muhlab.RawKernel(TWICE, "twice")
    return [
        lambda: muhlab.topk(wrap(x), 3).indices,
        lambda: muhlab.topk(wrap(x), 2, dim=0).values,
        lambda: muhlab.topk(x, 3, lengths=wrap(counts)).indices,
        lambda: muhlab.sample(wrap(x), seed=1),
        lambda: muhlab.sample(x, seed=wrap(counts)),
        lambda: muhlab.truncate(x, top_k=wrap(counts), temperature=[1, 2, 3]),
        lambda: muhlab.radix_sort(x[0], values=wrap(x[1]))[1],
        lambda: twice(1, 50, (wrap(x[0]), out)) or out.clone(),
    ]


def assert_read_as_plain(x, wrap):
    for plain, wrapped in zip(calls(x, lambda tensor: tensor), calls(x, wrap), strict=True):
        expected = plain()
        for _ in range(2):
            assert torch.equal(wrapped(), expected)


@pytest.mark.parametrize(
    "wrap", [collectives.AsyncCollectiveTensor, Lazy, lambda tensor: torch.nn.Parameter(tensor, False)]
)
def test_a_wrapper_is_read_as_its_plain_tensor(x, wrap):
    assert_read_as_plain(x, wrap)


def test_a_dtensor_is_read_whole_and_keeps_its_gradient(x, spread):
    assert_read_as_plain(x, spread)
    assert_read_as_plain(x, lambda tensor: spread(tensor, sharded=False))
    gathered = collectives.all_gather_tensor(x, 0, torch.distributed.group.WORLD)
    assert torch.equal(muhlab.topk(gathered, 3).values, x.topk(3).values)
    draw = torch.compile(lambda logits: muhlab.sample(logits, seed=1), fullgraph=True, backend="aot_eager")
    assert torch.equal(draw(spread(x)), muhlab.sample(x, seed=1))
    x = x.clone().requires_grad_()
    muhlab.topk(spread(x), 1).values.sum().backward()
    assert torch.equal(x.grad, (x == x.amax(1, keepdim=True)).float())


def test_a_kernel_writes_to_a_wrapper_only_where_that_reaches_its_items(x, spread):
    twice = muhlab.RawKernel(TWICE, "twice")
    for wrap in (collectives.AsyncCollectiveTensor, lambda tensor: spread(tensor, sharded=False)):
        twice(1, 50, (x[0], wrap(out := torch.zeros_like(x[0]))))
        assert torch.equal(out, 2 * x[0])
    for wrap in (Lazy, spread):
        with pytest.raises(TypeError, match=r"args\[1\] is a \w+, which has no memory that the kernel could write"):
            twice(1, 50, (x[0], wrap(out)))


def freed(tensor):
    (tensor := tensor.clone()).untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize("wrap", [Sealed, torch._subclasses.FakeTensorMode().from_tensor, freed])
def test_a_tensor_without_memory_is_refused_also_after_warm_calls(x, wrap):
    for plain, wrapped in zip(calls(x, lambda tensor: tensor), calls(x, wrap), strict=True):
        plain(), plain()
        with pytest.raises(TypeError, match="has no memory that a kernel can read; pass a plain tensor"):
            wrapped()


def test_a_wrapper_that_requires_grad_warns(x):
    with pytest.warns(UserWarning, match="keys requires grad"):
        muhlab.radix_sort(Lazy(x[0]).requires_grad_())


class IdleCard(Card):
    def launch(self, kernel, words, *sizes):
        self.first_word = words.struct[0]


@pytest.fixture
def card(monkeypatch):
    """Every tensor seems to be on it."""
    monkeypatch.setattr(arrays, "torch_kind", arrays.cache(arrays._Torch))
    monkeypatch.setattr(arrays, "_kinds", {arrays.Array: arrays.HELD})
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 0, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
    arrays.kind_of(torch.zeros(())).quick_empty = lambda shape, _, dtype: torch.empty(shape, dtype=dtype)
    return IdleCard()


def test_a_warm_call_takes_the_address_of_the_plain_tensor(card, monkeypatch):
    x = torch.randn(3, 50)
    muhlab.topk(x, 2, device=card)
    with pytest.raises(TypeError, match="has no memory"):
        muhlab.topk(freed(x), 2, device=card)
    muhlab.radix_sort(x[0], device=card)
    with pytest.raises(NotImplementedError, match="no derivative"), torch.autograd.forward_ad.dual_level():
        muhlab.radix_sort(torch.autograd.forward_ad.make_dual(x[0], x[1]), device=card)
    monkeypatch.setattr(executor.Executor, "_load", None)  # so every later call must find its plan ready
    for wrapper in (collectives.AsyncCollectiveTensor(x), Lazy(x), torch.nn.Parameter(x, False)):
        card.first_word = 0
        muhlab.topk(wrapper, 2, device=card)
        assert card.first_word
