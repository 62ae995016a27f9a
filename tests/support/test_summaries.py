from maialab._support.summaries import Summary


def test_two_summaries_add_up_with_all_their_notes_at_the_end():
    first, second = Summary(notes=["Overloaded: a"], alerts=("Overloaded",)), Summary(notes=["b"])
    first.say("one")
    second.say("two")
    assert [tuple(part) for part in (first + second).parts] == [
        *(("one", "plain"), ("two", "plain"), ("", "plain"), ("Overloaded: a", "alert"), ("b", "note")),
    ]


def test_a_users_text_stays_text():
    name = "<b>\x1b[31m"
    summary = Summary(notes=[name])
    summary.say(name, "title")
    summary.rows([name], [[name]])
    assert repr(summary).count("<b>\\x1b[31m") == summary._repr_html_().count("&lt;b&gt;\\x1b[31m") == 4
