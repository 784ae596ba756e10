"""An executor that knows the answers, and gives them with a chance that depends on the operator. It takes no time.

The chances are invented. They only make some flows better than others, as a real executor does.
"""

import random
import re

from onward.testing import ScriptedModel

RIGHT = {"by analogy": 0.8, "Python program": 0.55, "corrected solution": 0.5, "Combine these": 0.45}
OTHERWISE, WITH_NOTES, FAIR_REVIEW = 0.35, 0.1, 0.7


def simulated(rows):
    answers = {row["question"].strip().split("\n")[0]: row["answer"].rpartition("####")[2].strip() for row in rows}

    def reply(request):
        prompt = request.messages[-1].text
        chance, asked = random.Random(prompt), prompt.rpartition("\n\n")[2]
        right = answers[re.search(r"^Question: (.*)", prompt, re.MULTILINE)[1]]
        given = re.findall(r"^Answer: (.*)", prompt, re.MULTILINE)
        if "Write a plan" in asked or "smaller questions" in asked:
            return "Take the given facts one by one."
        if "Verdict" in asked:
            passes = (given[-1:] == [right]) == (chance.random() < FAIR_REVIEW)
            return f"Verdict: {'correct' if passes else 'wrong'}"
        if "Which solution" in asked:
            return f"Answer: {chance.randint(1, max(len(given), 1))}"
        if "final answer alone" in asked:
            return given[-1] if given else "unknown"
        odds = next((odds for words, odds in RIGHT.items() if words in asked), OTHERWISE)
        answer = (
            right if chance.random() < odds + WITH_NOTES * ("Notes:" in prompt) else str(chance.randrange(10**4, 10**5))
        )
        return f"```python\nprint({answer!r})\n```" if "Python program" in asked else f"Answer: {answer}"

    return ScriptedModel(reply)
