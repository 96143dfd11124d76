import codecs
import io
import sys

import pytest

from hpcnode.formats.files import read_lines, read_text
from hpcnode.formats.jobfile import read_job_file
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.text import native_bytes

SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "dos": lambda text: text.encode() + b"\x1a",
    "blank first line": lambda text: b"\n" + text.encode(),
}
TOML = 'name = "żółw"\n[[task]]\ncommand = """\necho a\necho b"""\n'
XML = '<?xml version="1.0" encoding="utf-8"?>\n<Job Name="żółw">\n<Tasks/>\n</Job>\n'


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    ("text", "read"), [(TOML, read_job_file), (XML, read_job_file), ("a żółw\nb c\n", read_lines)]
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, save, text, read):
    (tmp_path / "clean").write_text(text)
    (tmp_path / "saved").write_bytes(save(text))
    assert read(tmp_path / "saved") == read(tmp_path / "clean")


def test_items_keep_their_bytes_and_spaces_and_lose_blank_lines(tmp_path):
    (tmp_path / "items").write_bytes(b" a \n\n \t\ncaf\xe9\x0c.txt\nlast")
    items = read_lines(tmp_path / "items")
    assert list(map(native_bytes, items)) == [b" a ", b"caf\xe9\x0c.txt", b"last"]


@pytest.mark.parametrize(
    ("data", "items"),
    [
        (b"1\x002\x003\x00", [b"1", b"2", b"3"]),
        (b"1\x002\x003", [b"1", b"2", b"3"]),
        (b"./a\nb\0./caf\xe9\r \0\n", [b"./a\nb", b"./caf\xe9\r "]),
    ],
)
def test_nuls_separate_items_as_find_writes_them(tmp_path, data, items):
    (tmp_path / "items").write_bytes(data)
    assert list(map(native_bytes, read_lines(tmp_path / "items"))) == items


@pytest.mark.parametrize("data", [b"ab\ncd\0ef\n", b"\x7fELF\0\0\0", "файл\n".encode("utf-16-le")])
def test_other_nuls_in_a_list_of_items_are_refused(tmp_path, data):
    (tmp_path / "items").write_bytes(data)
    with pytest.raises(BadInput, match="NUL"):
        read_lines(tmp_path / "items")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\r\n")))
    assert read_text("-") == "a\n"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"a\ncaf\xe9\n", "line 2: the text is not UTF-8"),
        (b"ab\ncd\0ef\n", "line 2: there is a NUL"),
    ],
)
def test_what_is_not_text_is_refused_with_its_line(tmp_path, data, complaint):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(BadInput, match=complaint):
        read_text(tmp_path / "f")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(BadInput, match=r"the script .*/gone: No such file"):
        read_text(tmp_path / "gone", what="script")
    with pytest.raises(BadInput, match="Is a directory"):
        read_text(tmp_path)


def test_a_file_past_the_limit_is_refused_even_if_it_never_ends(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(limits.JOB_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit of 32 MiB"):
        read_job_file(tmp_path / "huge")
    with pytest.raises(BadInput, match="larger than the limit of 1 KiB"):
        read_text("/dev/zero", most=1024)


@pytest.mark.parametrize(
    "command",
    [
        '"""echo "a=1""""',
        '""""a" = 1"""',
        '"""\n[[task]]\nwrong = 1\n"""',
        "'''echo 'a''''",
        '[ # ]\n"a=",\n]',
    ],
)
def test_a_wrong_key_is_found_on_its_line_whatever_stands_before_it(tmp_path, command):
    text = f"[[task]]\ncommand = {command}\n[[task]]\ncommand = 'b'\n'wrong' = 1"
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(BadInput, match=f"line {len(text.splitlines())}: 'wrong'"):
        read_job_file(tmp_path / "job.toml")
