"""What rules of format 2 can say, and the state that they are judged on."""

import json

import pytest
import yaml

from onward import Rulebook
from onward.errors import UsageError
from tests.rules.episodes import TICKET_METHOD, bad, declare, episodes, ok, operator, sentences

A, B = {"argument": "a"}, {"argument": "b"}
PRICE = {"field": "price", "of": "items[].sku"}


def must(left, relation, right):
    return {"left": left, "must_be": relation, "right": right if isinstance(right, dict) else {"value": right}}


def requiring(predicate, tool="act"):
    return {"kind": "precondition", "tool": tool, "require": predicate}


def made(episode, tool, reply, /, **arguments):
    episode.record(episode.check(tool, arguments), json.dumps(reply), failed=False)


@pytest.mark.parametrize(
    ("predicate", "refused", "passed"),
    [
        (must({"minus": [A, B]}, "at least", 0), {"a": 1, "b": 2}, {"a": 2, "b": 2}),
        (
            must({"minus": [A, B]}, "at most", 30),
            {"a": "2031-03-01", "b": "2031-01-01"},
            {"a": "2031-01-31", "b": "2031-01-01"},
        ),
        (must({"divide": [A, B]}, "at most", 2), {"a": 5, "b": 2}, {"a": 5, "b": 0}),
        (must({"plus": [A, B, A]}, "at most", 4), {"a": 2, "b": 1}, {"a": 1, "b": 2}),
        (must({"product": [A, A, B]}, "at most", 4), {"a": 2, "b": 2}, {"a": 1e299, "b": 1e299}),
        (must({"max": [A, B]}, "at most", 3), {"a": [1, 4], "b": 2}, {"a": [1, 3], "b": 2}),
        (must({"min": [A]}, "at least", 1), {"a": [3, 0]}, {"a": [3, "many"]}),
        (must(A, "unlike", "tmp_*"), {"a": "tmp_1"}, {"a": 7}),
        ({"all_of": [must(A, "at most", 1), must(B, "at most", 1)]}, {"a": 1, "b": 2}, {"a": 1}),
        (
            {
                "for_each": "a",
                "require": {
                    "when": must({"argument": "a[].kind"}, "equal to", "gift"),
                    "then": must({"argument": "a[].n"}, "at most", 1),
                },
            },
            {"a": [{"kind": "own", "n": 1}, {"kind": "gift", "n": 2}]},
            {"a": [{"kind": "own", "n": 9}, {"kind": "gift", "n": 1}]},
        ),
    ],
)
def test_a_predicate_blocks_only_when_it_is_known_to_be_false(book, tmp_path, predicate, refused, passed):
    declare(book, tmp_path, requiring(predicate))
    assert [bool(book.episode().check("act", each).refusal) for each in (refused, passed)] == [True, False]
    assert book.export().startswith("format: 2")


def test_a_record_is_found_by_several_keys_however_many_came_after_it(book, tmp_path):
    rooms = {"field": "free", "of": "hotel", "where": {"night": {"argument": "nights[]"}}}
    rate = {"result": "get_rate", "at": "rate", "where": {"code": {"argument": "currency"}}}
    declare(book, tmp_path, requiring(must(rooms, "at least", 1)), requiring(must(rate, "at most", 2), "convert"))
    episode = book.episode()
    for n in range(80):
        made(episode, "list_rooms", [{"id": "H", "night": f"N{n}", "free": n}])
        made(episode, "get_rate", {"rate": 3 - n}, code=f"C{n}")
    nights = [["N5", "N0"], ["N5", "N79"], ["N200"]]
    assert [bool(episode.check("act", {"hotel": "H", "nights": each}).refusal) for each in nights] == [1, 0, 0]
    assert [bool(episode.check("convert", {"currency": each}).refusal) for each in ("C0", "C1", "C99")] == [1, 0, 0]


def test_a_rule_can_follow_one_record_to_another_and_count_what_it_lists(book, tmp_path):
    members = {"field": "members", "of": {"field": "team_id", "of": "project_id"}}
    declare(book, tmp_path, requiring(must(A, "at most", {"count": members})))
    episode = book.episode()
    made(episode, "get_project", {"id": "P1", "team_id": "T1"}, project_id="P1")
    assert episode.check("act", {"project_id": "P1", "a": 3}).refusal is None
    made(episode, "get_team", {"id": "T1", "members": ["x", "y"]}, team_id="T1")
    assert "the length of the `members` of the `team_id` of `project_id` is 2" in (
        episode.check("act", {"project_id": "P1", "a": 3}).refusal
    )


@pytest.mark.parametrize("link", [lambda term: {"of": term}, lambda term: {"of": "a", "where": {"id": term}}])
def test_records_that_lead_to_ever_more_records_leave_a_rule_unknown(book, tmp_path, link):
    term = A
    for _ in range(5):
        term = {"field": "friends[]"} | link(term)
    declare(book, tmp_path, requiring(must({"sum": {"count": term}}, "at most", 0)))
    made(episode := book.episode(), "get_user", {"id": "U", "friends": ["U"] * 10}, a="U")
    assert episode.check("act", {"a": "U"}).refusal is None


def test_a_rule_cannot_go_through_every_pair_of_two_lists(book, tmp_path):
    def nested(inner):
        return requiring({"for_each": "a", "require": {"for_each": inner, "require": must(B, "at most", 1)}})

    assert declare(book, tmp_path, nested("a[].tags"))[0].status == "active"
    with pytest.raises(UsageError, match="inside the outer one's items"):
        declare(book, tmp_path, nested("c"))


def test_a_rule_can_speak_of_all_earlier_calls_and_replies_unless_some_are_missing(book, tmp_path):
    spent = {"plus": [A, {"sum": {"calls_of": "act", "at": "a"}}]}
    listed = must(A, "one of", {"replies_of": "list_page", "at": "[].id"})
    declare(book, tmp_path, requiring(must(spent, "at most", 10)), requiring(listed, "open"))
    for whole in (True, False):
        episode = book.episode(whole=whole)
        assert bool(episode.check("act", {"a": 11}).refusal) == whole
        for n in (1, 2):
            made(episode, "list_page", [{"id": n}], page=n)
            made(episode, "act", "Done.", a=4)
        assert [bool(episode.check("act", {"a": a}).refusal) for a in (2, 3)] == [False, whole]
        assert [bool(episode.check("open", {"a": a}).refusal) for a in (1, 3)] == [False, whole]


RESHAPED = {
    "In act, `city` is sent as `address.city`.": lambda n: ({"city": f"c{n}"}, {"address": {"city": f"c{n}"}}),
    "In act, `options.limit` is sent as `limit`.": lambda n: ({"options": {"limit": n}}, {"limit": n}),
    "In act, `ids[]` is sent as `ids[].id`.": lambda n: ({"ids": [n, 9]}, {"ids": [{"id": n}, {"id": 9}]}),
    "In act, `ids[].id` is sent as `ids[]`.": lambda n: ({"ids": [{"id": n}, {"id": 9}]}, {"ids": [n, 9]}),
    'In act, a text in `tags` is split at each ",".': lambda n: ({"tags": f"a{n}, b"}, {"tags": [f"a{n}", "b"]}),
}


@pytest.mark.parametrize("sentence", RESHAPED)
def test_a_new_shape_is_learned_from_the_retry_and_leaves_a_right_call_alone(book, sentence):
    shapes = RESHAPED[sentence]
    book.learn(episodes(lambda n: [bad("act", "invalid input", **shapes(n)[0]), ok("act", **shapes(n)[1])]))
    assert sentences(book) == [sentence]
    assert [book.episode().check("act", each).call.arguments for each in shapes(77)] == [shapes(77)[1]] * 2


@pytest.mark.parametrize(
    ("old", "new", "given"),
    [
        ("city", "address.city", {"city": "a", "address": {"city": "b"}}),
        ("city", "address.city", {"city": "a", "address": "b"}),
        ("ids[].id", "ids[]", {"ids": [{"id": 1, "note": "x"}]}),
        ("path", "files[].path", {"path": "a", "files": [{"path": "b"}]}),
    ],
)
def test_a_move_never_overwrites_or_loses_a_value(book, tmp_path, old, new, given):
    (entry,) = declare(book, tmp_path, {"kind": "move_argument", "tool": "act", "old": old, "new": new})
    assert (entry.status, book.episode().check("act", given).call.arguments) == ("active", given)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [("amount", "refund.cents", "pending"), ("account", "to.account", "pending"), ("name", "user.name", "rejected")],
)
def test_a_move_that_changes_a_meaning_waits_and_one_that_the_schema_refutes_is_rejected(
    book, tmp_path, old, new, status
):
    book.describe([operator("act", name="string", refund="object", to="object", user="object")])
    (entry,) = declare(book, tmp_path, {"kind": "move_argument", "tool": "act", "old": old, "new": new})
    assert entry.status == status


@pytest.mark.parametrize(
    ("tool", "argument", "separator", "status"),
    [
        ("remove", "paths", ",", "pending"),
        ("remove", "names", " ", "pending"),
        ("remove", "tags", ",", "active"),
        ("read", "paths", " ", "active"),
    ],
)
def test_a_split_that_may_cut_one_name_in_two_waits_unless_the_tool_only_reads(
    book, tmp_path, tool, argument, separator, status
):
    (entry,) = declare(book, tmp_path, {"kind": "split", "tool": tool, "argument": argument, "separator": separator})
    assert (entry.status, book.episode().check(tool, {argument: ""}).repairs) == (status, ())


def test_an_item_cannot_be_moved_out_of_its_list(book, tmp_path):
    with pytest.raises(UsageError, match="must stay in that list"):
        declare(book, tmp_path, {"kind": "move_argument", "tool": "act", "old": "items[].id", "new": "id"})


def test_a_file_has_the_oldest_format_that_can_hold_it(book, tmp_path):
    old = [TICKET_METHOD, requiring(must({"plus": [{"sum": PRICE}, {"count": "items"}]}, "at most", 9))]
    formats = []
    for policy in ({}, {"read_only": ["get_*"]}):
        declare(book, tmp_path, *old, **policy)
        (tmp_path / "saved.yaml").write_text(book.export())
        formats.append(yaml.safe_load(book.export())["format"])
        with Rulebook("copy") as copy:
            copy.import_file(tmp_path / "saved.yaml")
            assert copy.export() == book.export()
    assert formats == [1, 2]
