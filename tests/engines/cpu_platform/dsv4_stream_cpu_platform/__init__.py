"""A vLLM platform that can run no model. vLLM's own CPU platform needs triton-cpu."""


def platform_class_name():
    # The class is in a module of its own, since vLLM calls this while importing its platforms.
    return f"{__name__}.front_end.FrontEndOnly"
