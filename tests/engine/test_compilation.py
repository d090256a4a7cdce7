"""Failures of the kernel cache, interrupted compilation and missing build tools."""

import errno
import re
import signal
import sys
import sysconfig

import numba
import pytest
from numba.core.caching import IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary

from deepbelief.engine import get_engine
from deepbelief.engine.cpu import elementwise
from deepbelief.engine.kernel_cache import protect_kernel


def add_one(value):
    return value + 1


@pytest.fixture
def make_kernel(tmp_path, monkeypatch):
    """Return a function that creates an uncompiled kernel whose cache is in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def make_protected_kernel():
        kernel = numba.njit(cache=True)(add_one)
        protect_kernel(kernel)
        return kernel

    return make_protected_kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("n_bytes", [0, 40])
def test_truncated_cache_file_is_rebuilt(tmp_path, make_kernel, suffix, n_bytes):
    make_kernel()(1)
    (cache_path,) = tmp_path.rglob(f"*.{suffix}")
    cache_path.write_bytes(cache_path.read_bytes()[:n_bytes])
    with pytest.warns(UserWarning, match=re.escape(str(cache_path.parent))):
        assert make_kernel()(1) == 2
    cached_kernel = make_kernel()
    assert cached_kernel(1) == 2
    assert cached_kernel.stats.cache_hits


def test_full_cache_disk_warns_once(tmp_path, make_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    kernel = make_kernel()
    with pytest.warns(UserWarning, match=re.escape(str(tmp_path))) as warning_records:
        assert [kernel(1), kernel(1.5)] == [2, 2.5]
    assert len(warning_records) == 1


def test_interrupt_in_llvm_callback_is_not_discarded(make_kernel, monkeypatch):
    set_attribute = JITCodeLibrary.__setattr__

    def interrupt_when_compiled(library, name, value):
        if name == "_compiled" and value:  # Assigned in a ctypes callback.
            signal.raise_signal(signal.SIGINT)
        set_attribute(library, name, value)

    monkeypatch.setattr(JITCodeLibrary, "__setattr__", interrupt_when_compiled)
    # A shell starts its background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            make_kernel()(1)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_cpu_engine_protects_its_kernels():
    get_engine("cpu")
    assert type(elementwise.take_columns._cache).__name__ == "_RecoveringCache"


@pytest.mark.torch
def test_triton_requires_python_headers(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from deepbelief.engine.torch import engine as torch_engine

    monkeypatch.setattr(torch_engine, "find_spec", lambda name: name)
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert not torch_engine.supports_triton("cuda")
    (tmp_path / "Python.h").touch()
    assert torch_engine.supports_triton("cuda")
