"""The demo's task, and the tools to do it with. Its facts are drawn at random, so only a call can find them out."""

import json
import random
from typing import Any


def _tool(name: str, description: str, parameter: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    _tool("cancel_order", "Cancel an order by its id.", "order_id"),
    _tool("find_order", "Look up an order by its id. Gives the city that it is in now.", "order_id"),
    _tool("get_weather", "Get the current weather in a city.", "city"),
]
_CITIES = ("Lisbon", "Oslo", "Nairobi", "Osaka", "Lima", "Toronto", "Vienna", "Hanoi")


class DemoTask:
    """Two lookups that do not depend on each other, since the starter cannot take one's result into the next."""

    def __init__(self, seed: int | None = None) -> None:
        rng = random.Random(seed)
        order, celsius = f"A{rng.randrange(1000, 10_000)}", rng.randrange(11, 35)
        home, city = rng.sample(_CITIES, 2)
        self.question = f"Where is my order {order}, and what is the weather in {home}?"
        self.facts = {"find_order": city, "get_weather": str(celsius)}
        """For each tool, the fact from it that the answer must contain."""
        self._records: dict[str, dict[str, Any]] = {
            "cancel_order": {order: {"error": "it has been shipped"}},
            "find_order": {order: {"order_id": order, "current_city": city}},
            "get_weather": {home: {"city": home, "celsius": celsius}},
        }
        self._has_told: set[str] = set()

    def run(self, name: str, arguments: str) -> str:
        """Return a call's result. A bad call gets an error as its result, as it would from an agent."""
        if name not in self._records:
            return json.dumps({"error": f"there is no tool named {name}"})
        for given in map(str, json.loads(arguments).values()):
            if given in self._records[name]:
                self._has_told.add(name)
                return json.dumps(self._records[name][given])
        return json.dumps({"error": "not found"})

    def fault_in(self, reply: str) -> str | None:
        for name, fact in self.facts.items():
            if name not in self._has_told:
                return f"it answered before it had a result of {name}"
            if fact not in reply:
                return f"{name} said {fact}, and its answer does not"
        return None
