"""MLflow's searches, which answer a page at a time."""

from collections.abc import Callable, Iterator

from mlflow.store.entities import PagedList


def every_page[Found](search: Callable[..., PagedList[Found]]) -> Iterator[Found]:
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return
