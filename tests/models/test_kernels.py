"""The fused kernels as far as a CPU can run them: splash interpreted, and cuDNN's call in XLA."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from miniatures import NO_SPLITS, logged

from flaxcls.models import kernels
from flaxcls.models.attention import attend
from flaxcls.models.dropout import Dropout
from flaxcls.models.families import DropoutRates
from flaxcls.training import fusing, hardware
from flaxcls.training.devices import Devices

KERNELS = {
    "splash": functools.partial(kernels.splash, interpret=True),
    "cudnn": functools.partial(kernels.cudnn, implementation="xla"),
}
BFLOAT16 = {"model.precision": "bfloat16", "model.attention_dropout": 0, "train.epochs": 0.5}


def plain(queries, keys, values, segments):
    return attend(queries, keys, values, segments[:, :, None] == segments[:, None, :], Dropout())


def blind_to_segments(queries, keys, values, segments):
    return plain(queries, keys, values, 0 * segments)


@pytest.mark.parametrize(
    ("rate", "dtype", "tolerance"),
    [(None, "float32", 1e-5), (0.25, "float32", 1e-5), (0.25, "bfloat16", 0.02)],
)
def test_the_written_out_backward_pass_is_a_softmaxs(rate, dtype, tolerance, optimized):
    rng = np.random.default_rng(0)
    queries, gradient = rng.standard_normal((2, 3, 2, 21, 8), np.float32)
    keys, values = rng.standard_normal((2, 3, 2, 70, 8), np.float32)
    visible = rng.random((3, 21, 70)) < 0.5
    visible[:, 0], gradient[:, :, 0] = False, 0  # an empty slot, whose output nothing reads

    def textbook(queries, keys, values, visible, dropout):
        weights = jax.nn.softmax(queries @ keys.mT, where=visible[:, None])
        return dropout(weights, rate) @ values

    def both_ways(function, visible, gradient, *arrays):
        dropout = Dropout(jax.random.key(0), DropoutRates(attention=rate))
        outputs, backward = jax.vjp(lambda *own: function(*own, visible, dropout), *arrays)
        return outputs[:, :, 1:], *backward(gradient)

    arrays = [array.astype(dtype) for array in (gradient, queries, keys, values)]
    ours = Devices().jit(both_ways, static_argnums=0)(attend, visible, *arrays)
    theirs = jax.jit(both_ways, static_argnums=0)(textbook, visible, *map(np.float32, arrays))
    for own, expected in zip(ours, theirs, strict=True):
        assert np.linalg.norm(np.float32(own) - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_gives_the_plain_paths_outputs_and_gradients(name):
    rng = np.random.default_rng(0)
    *arrays, gradient = 0.5 * rng.standard_normal((4, 2, 2, 384, 64), np.float32)  # three blocks
    segments = np.sort(rng.integers(-1, 6, (2, 384), np.int32))[:, ::-1]

    @functools.partial(jax.jit, static_argnums=0)
    def both_ways(function, arrays, segments, gradient):  # XLA would fold constants, slowly
        outputs, backward = jax.vjp(lambda *own: function(*own, segments), *arrays)
        return outputs, *backward(gradient)

    ours, theirs = (both_ways(each, arrays, segments, gradient) for each in (KERNELS[name], plain))
    np.testing.assert_allclose(ours, theirs, 0, 1e-5)


@pytest.mark.parametrize(
    ("kernel", "reason"), [(blind_to_segments, "results differ"), (kernels.cudnn, "cuDNN")]
)
def test_a_wrong_or_unavailable_kernel_is_not_used(kernel, reason, capsys):
    assert not fusing.kernel_works(kernel, 2, 64, Devices())
    assert reason in capsys.readouterr().err


def test_a_run_with_a_tpus_rows_and_kernel_follows_the_plain_one(train, monkeypatch):
    widths = []

    def splash(queries, *rest):
        widths.append(queries.shape[2])
        return KERNELS["splash"](queries, *rest)

    like_a_tpu = dataclasses.replace(hardware.HARDWARE["tpu"], kernel=splash)
    monkeypatch.setitem(hardware.HARDWARE, "cpu", like_a_tpu)
    without = train(BFLOAT16 | NO_SPLITS | {"train.fused_attention": False})
    assert not widths
    fused = train(BFLOAT16 | NO_SPLITS)
    assert widths == [256, 128]  # the trial, then the first layer; the last reads only [CLS]
    for ours, theirs in zip(logged(fused), logged(without), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], abs=0.01)
