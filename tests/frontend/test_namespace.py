"""What code that is written for any Array API library asks of agog."""

import pytest

import agog as ag


def test_a_tensor_leads_to_the_namespace():
    x = ag.zeros(1)
    assert x.__array_namespace__() is x.__array_namespace__(api_version=ag.__array_api_version__) is ag
    with pytest.raises(ValueError, match="no version '1999"):
        x.__array_namespace__(api_version="1999.12")
    with pytest.raises(ValueError, match="stream"):
        x.to_device("cpu", stream=1)


def test_inspection():
    info = ag.__array_namespace_info__()
    assert info.capabilities()["boolean indexing"]
    assert info.default_device() == ag.zeros(1).device and info.default_device() in info.devices()
    assert info.default_dtypes()["real floating"] is ag.asarray(1.0).dtype
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]


def test_can_cast():
    assert ag.can_cast(ag.uint8, ag.int16) and ag.can_cast(ag.zeros(1, ag.float16), ag.float32)
    for pair in ("int8", "uint64"), ("uint64", "float64"), ("bool", "int8"), ("float16", "bfloat16"):
        assert not ag.can_cast(*pair)
