import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from connflow.errors import InputError
from connflow.io import named_atlases
from connflow.io.named_atlases import named_atlas
from tests.helpers import save_image

MNI = "MNI152NLin2009cAsym"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """TemplateFlow's real client, pointed at a server on this machine that has Schaefer100 alone."""
    from templateflow.client import TemplateFlowClient

    folder = tmp_path / "server" / f"tpl-{MNI}"
    folder.mkdir(parents=True)
    name = f"tpl-{MNI}_res-02_atlas-Schaefer2018_desc-100Parcels7Networks_dseg.nii.gz"
    save_image(folder / name, np.arange(1, 101, dtype=np.int16).reshape(4, 5, 5))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as http:
        client = TemplateFlowClient(tmp_path / "templateflow", s3_root=f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setattr(named_atlases, "_client", lambda: client)
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield
        http.shutdown()


def test_fetch_fills_the_cache_for_offline_use(server, connflow, tmp_path):
    done = connflow("fetch", "schaefer100", "Schaefer300", "Shaefer400", status=2)
    assert "Schaefer300 could not be downloaded" in done.text and "Did you mean 'Schaefer400'?" in done.text
    _, regions, _, _ = named_atlas("Schaefer100", MNI, folder=tmp_path, download=False).read_labels()
    assert len(regions) == 100 and regions["network"].nunique() == 7
    with pytest.raises(InputError, match="connflow fetch Schaefer300"):
        named_atlas("Schaefer300", MNI, folder=tmp_path, download=False)


def test_a_space_that_templateflow_has_no_atlas_for_is_refused(tmp_path):
    with pytest.raises(InputError, match="the data are in T1w"):
        named_atlas("Schaefer200", "T1w", folder=tmp_path, download=True)


@pytest.mark.parametrize(
    ("name", "first"),
    [("Power264", [-25, -98, -12]), ("Dosenbach160", [6, 64, 3]), ("Seitzman300", [-56.16, -44.76, -24.23])],
)
def test_coordinates_need_no_download(tmp_path, name, first):
    regions = named_atlas(name, MNI, folder=tmp_path, download=False).read_spheres()
    assert len(regions) == regions["name"].nunique() == int(name[-3:])
    assert list(regions.loc[0, ["x", "y", "z"]]) == first
