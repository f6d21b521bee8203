"""Says a condition as a clause of a sentence, in English and in Chinese."""

import functools
import re

from npucompat.analysis.explain.conditions import Clause, Condition, Term
from npucompat.analysis.explain.features import Aspect
from npucompat.report.phrases import Phrase, in_a_sentence, joined, key_of, phrase, table

# English says these with a preposition, before the rest of the clause.
_ADVERBIAL = (Aspect.VARIANT, Aspect.DTYPE)
# These have a sentence for each value.
_BY_VALUE = (Aspect.TENSOR, Aspect.ARGUMENT_KIND, Aspect.ALTERATION)
_HAN = r"[\u4e00-\u9fff]"
_SCRIPTS_MEET = re.compile(rf"(?<={_HAN})(?=[!-~])|(?<=[!-~])(?={_HAN})")


def _word(key: str) -> Phrase:
    return phrase("condition", key)


def _subject(term: Term) -> Phrase:
    if term.subject.isdigit():
        return _word("position").of(term.subject)
    return Phrase(term.subject, term.subject) if term.subject else _word("no-tensor" if term.negated else "any-tensor")


def _alternatives(term: Term) -> Phrase:
    words = table("layout") | table("out") if term.aspect is Aspect.OUT else table(key_of(term.aspect))
    *first, last = (Phrase(*words.get(value, (value, value))) for value in term.values)
    return joined((joined(first, ", ", "、"), last), " or ", "或") if first else last


def _term(term: Term) -> Phrase:
    key = key_of(term.aspect)
    if term.aspect in _BY_VALUE:
        # "No tensor" is the negation itself.
        key = f"not-{term.values[0]}" if term.negated and term.subject else term.values[0]
        return phrase(key_of(term.aspect), key).of(_subject(term))
    if term.aspect is Aspect.CHANGED and term.values == ("None",):
        key = "given"
    return _word(f"not-{key}" if term.negated else key).of(_subject(term), _alternatives(term))


def _clause(clause: Clause, conjunction: str) -> Phrase:
    told = [(term.aspect in _ADVERBIAL, _term(term)) for term in clause]
    facts = " and ".join(text.en for is_adverbial, text in told if not is_adverbial)
    english = [
        *(text.en for is_adverbial, text in told if is_adverbial),
        *([f"{conjunction} {facts}"] if facts else []),
    ]
    return Phrase(" ".join(english), "且".join(text.zh for _, text in told))


def spaced(chinese: str) -> str:
    """A space sets Latin letters and digits apart from Chinese characters."""
    return _SCRIPTS_MEET.sub(" ", chinese)


@functools.cache
def condition(told: Condition) -> Phrase:
    said = joined((_clause(one, "where" if told.share else "when") for one in told.clauses), ", or ", "，或者")
    if told.share:
        whole = _word("share-of" if said.en else "share").of(*told.share, said)
    else:
        whole = _word("exact" if said.en else "always").of(said)
    return whole._replace(zh=spaced(whole.zh))


def sentence(told: Condition, what: Phrase) -> Phrase:
    """Tells what happens under a condition. `what` is a title, which begins with a capital."""
    # A title with a condition of its own cannot simply go on after another.
    frame = "sentence-of-share" if told.share else "sentence-of-two-conditions" if "时" in what.zh else "sentence"
    english, chinese = _word(frame).of(condition(told), in_a_sentence(what))
    return Phrase(english[0].upper() + english[1:], chinese)
