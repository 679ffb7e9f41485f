import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
LINKED = ["agents", "streams", "tables"]


def test_the_wheel_holds_every_module_and_only_under_its_own_name(tmp_path):
    source = tmp_path / "source"
    for folder in ["ingather", *LINKED]:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    build = [sys.executable, "-m", "build", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)

    modules = {str(path.relative_to(ROOT)) for path in (ROOT / "ingather").rglob("*.py")}
    modules |= {
        f"ingather/agents/static/{path.name}" for path in (ROOT / "agents/static").iterdir()
    }
    for folder in LINKED:
        modules |= {f"ingather/{path.relative_to(ROOT)}" for path in (ROOT / folder).rglob("*.py")}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/licenses/LICENSE") for name in wheel.namelist())
    assert packed == modules | {"ingather/py.typed"}
