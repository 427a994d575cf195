import typer

node_app = typer.Typer()
coordinator_app = typer.Typer()
