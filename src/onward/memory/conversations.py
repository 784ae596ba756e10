"""Working memory for histories that carry no state of ours. All is found again by hashes of their prefixes."""

import hashlib
import threading
from dataclasses import asdict, replace
from weakref import WeakValueDictionary

from onward.errors import ToolError
from onward.journal.records import ToolCall
from onward.memory.compaction import Compactor
from onward.memory.entries import Entry, as_blocks
from onward.memory.histories import Histories, thread_name
from onward.memory.recall import Recall, read_recall_arguments
from onward.memory.steps import RECALL
from onward.memory.stores import ThreadStore, latest_opening
from onward.memory.thread import Opening, Thread, ThreadStep
from onward.memory.view import PromptView
from onward.models.tokens import TokenCalibration

PENDING = "The result of this call of recall is filled in when the next prompt is prepared."
"""For a caller who cannot tell which conversation is asking. That shows in the history that comes back with it."""
_MOST_INDEXES = 32


class Conversations:
    """Serves any number of conversations at once, for `Memory` and for the proxy."""

    def __init__(self, store: ThreadStore, ceiling: int, summariser: str) -> None:
        self.histories = Histories(store)
        self._store, self._ceiling = store, ceiling
        # Other settings make other openings, also for the very same messages.
        self._settings = hashlib.sha256(f"{ceiling} {summariser}".encode()).hexdigest()[:8]
        self._lock = threading.Lock()
        self._working: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._indexes: list[Recall] = []
        """Those that are not in use, the latest last."""

    def view(self, thread: Thread, fixed: int, compactor: Compactor) -> PromptView:
        """The prompt for `thread`. Call `keep` once the provider has accepted it."""
        with self._lock:
            working = self._working.setdefault(thread.current.key, threading.Lock())
        with working:  # A client that has timed out and asks again waits for the summary that is being written.
            found, calibration = self._found(thread)
            view = PromptView(thread, found, fixed)
            view = view.fitted(compactor, self._ceiling, calibration if view.answered else TokenCalibration())
            # If the summariser has failed and the call fails too, the next try may well get a real summary.
            if view.opening != found and not view.opening.summary.digest:
                self._keep_opening(view)
            return view

    def keep(self, view: PromptView, calibration: TokenCalibration | None = None) -> None:
        """Store which conversation this step belongs to, and how the provider has counted its prompt."""
        self._keep_opening(view)
        sent = {"after": view.opening.after, "calibration": asdict(calibration or TokenCalibration())}
        self._store.put(thread_name(view.thread), self._sent_key(view.thread.current), sent)

    def recall(self, thread: Thread, query: str, step: int | None, start: int, tokens: int, name: str = RECALL) -> str:
        """A wrong call gets an answer too, which tells the model what to give instead."""
        with self._lock:
            index = next((each for each in reversed(self._indexes) if each.is_behind(thread.steps)), None)
            self._indexes = [each for each in self._indexes if each is not index]
        index = index or Recall()
        try:
            index.follow(thread.steps, name)
            return index.answer(query, step, start, tokens)
        except ToolError as error:
            return str(error)
        finally:
            with self._lock:
                self._indexes.append(index)
                if len(self._indexes) > _MOST_INDEXES:
                    self._indexes.pop(0).close()

    def note_answer(self, thread: Thread, answer: str) -> None:
        """`answer` is from `thread`, but the caller may have meant another conversation."""
        for key in ("given", thread.current.key):
            self._store.put(f"answer {answer}", key, {})

    def with_own_answers(self, thread: Thread) -> Thread:
        """Each result of `recall` that is pending, or is from another conversation, gives way to this one's."""
        steps = list(thread.steps)
        for at, step in enumerate(steps):
            calls = {call.call_id: call for call in step.reply.calls if call.name == RECALL} if step.reply else {}
            wrong = [each for each in step.results if each.call_id in calls and self._is_wrong(step, each.record.text)]
            if wrong:
                asked = Thread(thread.system, [*steps[:at], step.unanswered()])
                tokens = self._ceiling // 8 // len(step.results)
                own = {each: self._answered(asked, calls[each.call_id or ""], each, tokens) for each in wrong}
                steps[at] = ThreadStep(step.number, step.digest, [own.get(each, each) for each in step.entries])
        return replace(thread, steps=steps)

    def _is_wrong(self, step: ThreadStep, answer: str) -> bool:
        return PENDING in answer or list(self._store.get(f"answer {answer}", ["given", step.key])) == ["given"]

    def _answered(self, asked: Thread, call: ToolCall, result: Entry, tokens: int) -> Entry:
        name, key = thread_name(asked), f"answer-{self._settings}-{asked.current.key}-{call.arguments}"
        if not (found := self._store.get(name, [key]).get(key)):
            given = read_recall_arguments(call.arguments)
            found = {"text": given if isinstance(given, str) else self.recall(asked, *given, tokens)}
            self._store.put(name, key, found)
        return replace(result, blocks=as_blocks(found["text"]), rewritten=True)

    def close(self) -> None:
        with self._lock:
            while self._indexes:
                self._indexes.pop().close()

    def _keys(self, step: ThreadStep) -> list[str]:
        """Many apps add retrieved text or a reminder to the last message only, and take it out again afterwards."""
        return [f"opening-{self._settings}-{key}" for key in dict.fromkeys((step.key, step.start_key))]

    def _sent_key(self, step: ThreadStep) -> str:
        return f"sent-{self._settings}-{step.key}"

    def _keep_opening(self, view: PromptView) -> None:
        step = view.thread.current
        if view.opening.after == step.number - 1 and view.opening != Opening(ceiling=self._ceiling):
            for key in self._keys(step):
                self._store.put(thread_name(view.thread), key, view.opening.model_dump(mode="json"))

    def _found(self, thread: Thread) -> tuple[Opening, TokenCalibration]:
        """The conversation of the step before, whatever other forks have opened since. Or else the latest."""
        name, steps, calibration = thread_name(thread), thread.steps, TokenCalibration()
        for sent in self._store.get(name, [self._sent_key(step) for step in steps[-2:-1]]).values():
            steps, calibration = [steps[sent["after"]], thread.current], TokenCalibration(**sent["calibration"])
        found = latest_opening(self._store, name, (key for step in reversed(steps) for key in self._keys(step)))
        return found or Opening(ceiling=self._ceiling), calibration
