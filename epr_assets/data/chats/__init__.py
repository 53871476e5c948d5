"""This package turns a log of chats into examples, an instruction and the definitions of tools."""
