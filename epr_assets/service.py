"""A service is something that a step needs besides artifacts and settings, such as the scoring LM."""


class Service:
    """Each subclass is a dataclass, whose fields the pipeline fills by their types, as it fills a step's arguments.

    A step that is handed a service depends on all that the fields hold. Where that would be too much or too little, the
    service has a method `identity`, and the step depends on what that returns instead: a model's commit, say, in place
    of its name.
    """
