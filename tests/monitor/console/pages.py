"""The console's pages as a program without a browser reads them."""

from urllib.parse import urljoin

from bs4 import BeautifulSoup

MARKUP = (
    """</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">'&amp; {{ 7 * 7 }} 100% é/../?a#b"""
)


class Page:
    def __init__(self, client, address, status=200):
        self.client, self.answer = client, client.get(address)
        self.soup = BeautifulSoup(self.answer.text, "html.parser")
        assert self.answer.status_code == status, (address, self.text())

    def each(self, selector):
        return [" ".join(node.get_text().split()) for node in self.soup.select(selector)]

    def text(self, selector="main"):
        return " ".join(self.each(selector))

    def addresses(self, selector):
        return [urljoin(str(self.answer.url), node["href"]) for node in self.soup.select(selector)]

    def follow(self, selector, text=None):
        links = zip(self.each(selector), self.addresses(selector), strict=True)
        return Page(self.client, next(address for label, address in links if text in (None, label)))

    def runs(self):
        """The ids of the runs that are listed, on this page and those that follow."""
        own = [node["id"].removeprefix("run-") for node in self.soup.select(".runs tbody tr")]
        return own + (self.follow("[rel=next]").runs() if self.soup.select("[rel=next]") else [])
