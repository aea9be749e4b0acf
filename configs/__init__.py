"""The experiments that ship with jaxlogit, installed as jaxlogit.configs."""
