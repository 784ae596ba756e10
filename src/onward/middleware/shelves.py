"""Where a thread's openings and evicted messages are kept: in the journal, or in the app's LangGraph store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from langgraph.store.base import BaseStore, GetOp, Item, PutOp


class Shelf(Protocol):
    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Those of the records that exist."""

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None: ...

    def delete(self, thread: str) -> None: ...


@dataclass(frozen=True)
class StoreShelf:
    store: BaseStore

    def get(self, thread: str, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        items = cast(list[Item | None], self.store.batch([GetOp(_namespace(thread), key) for key in keys]))
        return {item.key: item.value for item in items if item}

    def put(self, thread: str, key: str, value: dict[str, Any]) -> None:
        self.store.put(_namespace(thread), key, value, index=False)  # Or a store with embeddings would pay for them.

    def delete(self, thread: str) -> None:
        while items := self.store.search(_namespace(thread), limit=100):
            self.store.batch([PutOp(item.namespace, item.key, None) for item in items])


def _namespace(thread: str) -> tuple[str, ...]:
    return "onward", "memory", thread
