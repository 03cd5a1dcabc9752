from longpaint.core.plugins import build_plugin
from longpaint.sampling.sampler import STRATEGY_KINDS


def build_strategy(kind, choice):
    return build_plugin(STRATEGY_KINDS[kind], f"sampler.{kind}", choice)
