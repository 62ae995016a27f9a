"""Variants of Maia 300: `blueprints`, their `scoring` under the rules of `planning.contest`, and `judging` one."""
