"""Learning with a model: what it is shown, what it hears back, and when it is asked no more."""

import json

from onward.config.settings import JobSettings
from onward.testing import ScriptedModel
from tests.rules.episodes import bad, episodes, ok, sentences
from tests.rules.test_grammar import must, requiring
from tests.rules.test_learning import COUNTRIES, NOW, day, priced

TO = {"argument": "to"}
RIGHT = requiring(must(TO, "none of", ["KP", "XX"]), "ship")


def replying(*tries):
    return ScriptedModel([each if isinstance(each, str) else json.dumps({"rules": each}) for each in tries])


def test_a_model_hears_what_was_wrong_with_each_try_in_one_growing_conversation(book):
    model = replying([{"kind": "range", "argument": "to", "atmost": 1}], [requiring(must(TO, "like", "B*"))], [RIGHT])
    book.learn(COUNTRIES, model=model)
    _, second, third = model.requests
    assert "Rule 1 is not in the grammar, at range.atmost" in second.messages[-1].text
    assert "is wrong about 8 of 8 successes" in third.messages[-1].text
    assert third.messages[: len(second.messages)] == second.messages
    assert sentences(book) == ['To call ship, `to` must be none of ["KP", "XX"].']


def test_a_good_call_that_refutes_a_rule_is_shown_and_a_held_back_failure_never_is(book):
    recorded = [*COUNTRIES, *episodes(lambda n: [ok("ship", to=["NL", "BE"][n], box="b")], 2)]
    model = replying([requiring(must(TO, "equal to", "NL"))], [RIGHT])
    book.learn(recorded, model=model)
    first, last = (" ".join(message.text for message in each.messages) for each in model.requests)
    assert ('"BE"' in first, '"BE"' in last, '"b10"' in last) == (False, True, False)
    assert len(sentences(book)) == 1


def test_it_sees_the_record_of_every_thing_that_a_call_names(book):
    def make(n):
        listed = [{"id": f"P{n}{k}", "note": f"note-{n}{k}-" + "x" * 600 + "-end"} for k in "abcde"]
        parts = [{"part_id": each["id"]} for each in listed]
        return [ok("list_parts", listed, page=n), bad("order", "E3", parts=parts), ok("order", parts=[])]

    model = replying([])
    book.learn(episodes(make, 3), model=model)
    assert all(f"note-2{k}-{'x' * 600}-end" in model.requests[0].messages[-1].text for k in "abcde")


def test_a_rule_about_the_clock_waits_for_calls_that_have_times_and_needs_no_model_then(book):
    def make(n):
        return [bad("reserve", "E5", date=day(-9 - n)), ok("reserve", date=day(-1 + n))]

    rule = requiring(must({"argument": "date"}, "at least", {"days_from_now": -7}))
    (entry,) = book.learn(episodes(make, 12), model=replying([rule], [])).rules
    assert (entry.status, "the failed calls have no times" in entry.reason) == ("shadow", True)
    book.learn([each | {"at": NOW.isoformat()} for each in episodes(make, 12)])
    assert book.rule(entry.id).status == "active"


def test_the_score_chooses_between_rivals_and_bars_a_long_rule_that_explains_little(book):
    longer = requiring({"all_of": [must(TO, "other than", each) for each in ("KP", "XX", "YY")]})
    book.learn(COUNTRIES, model=replying([longer, RIGHT]))
    assert [entry.rule.body() for entry in book.rules(everything=True)] == [RIGHT]

    recorded = episodes(lambda n: [bad("post", "E9", box=f"a{n}"), ok("post", box=f"b{n}")], 24)
    listing = requiring({"all_of": [must({"argument": "box"}, "other than", f"a{n}") for n in (0, 1, 97, 98, 99)]})
    (entry,) = book.learn(recorded, model=replying([listing], [])).rules
    assert (entry.status, entry.reason.startswith("Its score of 0.4")) == ("rejected", True)


def test_it_is_asked_three_times_at_most_and_not_past_the_budget(book, provider):
    model = replying(*([requiring(must(TO, "equal to", each))] for each in "abcd"))
    book.learn(COUNTRIES, model=model)
    provider.script = ['{"rules": []}']
    book.learn(COUNTRIES, model=JobSettings(model="openai:any", base_url=f"{provider.url}/v1", token_budget=100))
    assert (len(model.requests), provider.requests) == (3, [])


def test_a_model_may_complete_a_formula_that_the_search_found_but_not_turn_it_into_an_equality(book):
    def make(n):
        paid = (each | {"args": each["args"] | {"people": ["a"]}} for each in (priced(n, False), priced(n, True)))
        return [ok("get_item", {"price": 100 + 7 * n}, sku=f"S{n}"), *paid]

    goods = {"product": [{"field": "price", "of": "sku"}, {"count": "people"}]}
    due = {"plus": [goods, {"product": [{"value": 5}, {"argument": "wrapped"}, {"count": "people"}]}]}
    model = replying(*([requiring(must({"argument": "amount"}, each, due))] for each in ("equal to", "at least")))
    learned = book.learn(episodes(make), model=model).rules
    assert [(each.stored.provenance["origin"], each.status) for each in learned] == [
        ("search", "active"),
        ("model", "rejected"),
        ("model", "active"),
    ]
    assert '"at least" would do' in model.requests[-1].messages[-1].text
