import pytest
from hypothesis import given
from hypothesis import strategies as st

from onward.search.index import Index

TEXTS = {
    "log": "Connecting failed with ERR-42 after the retries. Error 7 and warning 42 came later.",
    "other": "An ERR of kind 7, and 42 more. ERR again, 42 again.",
    "code": "def parse_header(line):\n    return line -> {}",
    "chinese": "数据库连接失败，错误代码是E1234。",
    "city": "東京は日本の首都です。 Zürich, Москва.",
}


@pytest.fixture(scope="module")
def index():
    index = Index()
    for name, text in TEXTS.items():
        index.put(name, [(name, "", text)])
    return index


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("ERR-42", "log"),
        ("why did the connection fail?", "log"),
        ("parse_header", "code"),
        ("header", "code"),
        ("-> {}", "code"),
        ("rse_hea", "code"),
        ("连接失败的原因", "chinese"),
        ("e1234", "chinese"),
        ("京", "city"),
        ("zurich", "city"),
        ("МОСКВА", "city"),
        ('NEAR(" OR title:* AND ^header', "code"),
    ],
)
def test_a_query_finds_its_passage(index, query, best):
    assert index.search(query, 3)[0].source == best


@given(st.text(st.characters()) | st.text('"*^:()-+{} \0\ud800ANDORNOT漢'))
def test_any_text_is_a_valid_query(index, query):
    assert all(hit.text in TEXTS[hit.source] for hit in index.search(query * 500, 3) + index.search(query, 3))


@given(st.text("ab 漢.\n", max_size=60), st.integers(0, 5000), st.integers(0, 5000))
def test_any_range_reads_back_as_it_was_put(unit, start, length):
    index = Index()
    index.put("a", [("a", "", unit * 90)])
    assert index.read("a", start, start + length) == (unit * 90)[start : start + length]


def test_an_origin_is_replaced_wholly_or_not_at_all():
    def broken():
        yield "a#1", "", "newer"
        raise KeyboardInterrupt

    index = Index()
    index.put("a", [("a#1", "Title", "older")])
    with pytest.raises(KeyboardInterrupt):
        index.put("a", broken())
    assert [hit.text for hit in index.search("older newer", 5)] == ["older"]
    index.put("a", [("a#1", "", "newer")])
    assert (index.search("older", 5), index.search("title", 5)) == ([], [])
