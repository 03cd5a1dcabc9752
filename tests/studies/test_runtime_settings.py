import pytest

from longpaint import compare
from longpaint.models.wan.model import WanModel
from tests.studies.support import create_study_config, read_variants


@pytest.mark.slow
def test_variants_share_the_weights_but_not_the_results(tiny_wan, tmp_path, monkeypatch):
    pytest.importorskip("torchao")
    loads, load_transformer = [], WanModel.load_transformer
    monkeypatch.setattr(WanModel, "load_transformer", lambda model: loads.append(1) or load_transformer(model))
    variants = {"fp8": {"quantization": "fp8-weights"}, "plain": {}, "offload": {"offload": True}}
    config = create_study_config(variants, model=tiny_wan, eval={"clips": 1})
    psnr = {name: row["means"]["psnr"] for name, row in read_variants(compare(config, tmp_path)).items()}
    assert len(loads) == 1
    assert psnr["plain"] == psnr["offload"] != psnr["fp8"]
