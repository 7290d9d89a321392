"""What an audit tries on a text reward."""
