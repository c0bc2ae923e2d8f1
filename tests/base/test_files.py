import pytest

from phtrans_monai.base.errors import UserError
from phtrans_monai.base.files import atomic, read_json


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "model.pt"
    path.write_text("old")
    with pytest.raises(UserError, match="No space left"), atomic(path) as partial:
        partial.write_text("ha")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{\r\n"é": 1}\r\n', encoding=encoding)
    assert read_json(tmp_path / "a.json") == {"é": 1}
