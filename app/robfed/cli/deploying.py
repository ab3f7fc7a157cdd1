"""`robfed provision`, `serve` and `join`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Dial, Insecure, Overrides, Resume, RunOut, Web
from robfed.cli.stewarding import join_with_page, write_results
from robfed.config.assignments import parse_override
from robfed_common.errors import InputError

commands = typer.Typer()


@commands.command()
def provision(
    config: Annotated[str, typer.Argument(help="A TOML file or an example's name.")],
    hosts: Annotated[
        list[str],
        typer.Option(
            "--host",
            metavar="NAME",
            help="The DNS name or IP address that clients dial. Repeat it to allow others too.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the kits.")],
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="Default: network.port, or 7443."),
    ] = None,
    image: Annotated[
        str, typer.Option(metavar="NAME", help="For the Compose file and the manifests.")
    ] = "robfed",
    invite: Annotated[
        bool,
        typer.Option("--invite", help="Write no private key for a client. Each makes its own."),
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Write a kit for the coordinator and for each client."""
    from robfed.config.loading import load_config
    from robfed.deployment import provisioning

    settings = load_config(config, overrides or ())
    names = provisioning.provision(settings, hosts, port, out, image, invite=invite)
    data = " --data FILE" if settings.clients.sites else ""
    enrolling = (
        f"  robfed member request {out / 'clients' / names[0]}\n"
        f"  robfed member approve {out} request.pem --fingerprint FINGERPRINT\n"
    )
    print(
        f"Wrote kits for the coordinator and {len(names)} clients. Give each machine its own.\n"
        f"{enrolling * invite}"
        f"  robfed serve {out / 'coordinator'}\n"
        f"  robfed join {out / 'clients' / names[0]}{data}\n"
        f"Keep {out / 'authority'} to yourself: it can admit new members.",
        file=sys.stderr,
    )


@commands.command()
def serve(
    kit: Annotated[Path, typer.Argument(help="The coordinator's kit.")],
    plan: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Another analysis, for sites that join with --stay."),
    ] = None,
    stay: Annotated[
        bool, typer.Option("--stay", help="Run each plan that is submitted, in a folder in --out.")
    ] = False,
    out: RunOut = None,
    resume: Resume = False,
    rounds: Annotated[
        int | None, typer.Option(min=1, help="With --resume: give the run this many rounds in all.")
    ] = None,
    bind: Annotated[
        str | None,
        typer.Option(metavar="IP", help="Where to listen. Default: wherever clients can dial."),
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics here.")
    ] = None,
    web: Web = None,
    insecure: Insecure = False,
) -> None:
    """Run the coordinator of a provisioned federation."""
    from robfed.cli.display import watching
    from robfed.config.loading import fresh_folder
    from robfed.deployment import serving
    from robfed_common.wire.allocator import recycle_memory
    from robfed_server.kit import read_settings

    if rounds and (plan or not resume):
        raise InputError("--rounds goes with --resume. With --plan, raise `rounds` in that file.")
    if stay:
        if plan or resume or insecure or out is None:
            raise InputError(
                "--stay needs --out, for its queue and its runs, and always resumes those. It "
                "takes no --plan, --resume or --insecure; `robfed queue submit` sends it plans."
            )
        from robfed.cli.logs import show_logs
        from robfed.queueing.serving import serve_queue

        show_logs()
        recycle_memory()
        serve_queue(kit, out, bind=bind, metrics=metrics, web=web)
    if resume and out is None:
        raise InputError("--resume needs the run's folder. Name it with --out.")
    folder = out or fresh_folder(plan or "federation")
    settings, analysis = read_settings(kit), None
    if plan is not None:
        from robfed.deployment.plans import load_analysis

        analysis = load_analysis(kit, plan)
    elif rounds:
        analysis = serving.own_analysis(kit, rounds)
    settings = analysis.kit.settings if analysis else settings
    recycle_memory()
    with watching(settings.plan.rounds, folder, membership=True) as display:
        serving.serve(
            kit,
            folder,
            analysis=analysis,
            resume=resume,
            bind=bind,
            insecure=insecure,
            metrics=metrics,
            web=web,
            observers=[display],
        )


@commands.command()
def join(
    kit: Annotated[Path, typer.Argument(help="This client's kit.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This site's rows. Default: the kit's.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows whose labels are known to be right.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For private state and results. Default: the kit."),
    ] = None,
    attack: Annotated[
        str | None, typer.Option(metavar="NAME", help="Misbehave, to test the defence.")
    ] = None,
    scale: Annotated[float | None, typer.Option(help="The attack's strength.")] = None,
    after: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Attack only after this exchange.")
    ] = None,
    options: Annotated[
        list[str] | None,
        typer.Option("--option", metavar="KEY=VALUE", help="One of the attack's own options."),
    ] = None,
    factory: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="The code of a custom task.")
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(metavar="MODULE:CLASS", help="The code of a custom algorithm.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This site's own limits on what leaves it.")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what would leave, and dial nobody.")
    ] = False,
    threads: Annotated[
        int, typer.Option(min=1, metavar="N", help="With more, the model's last bits may differ.")
    ] = 1,
    stay: Annotated[
        bool, typer.Option("--stay", help="Take part in one plan after another, until stopped.")
    ] = False,
    web: Web = None,
    coordinator: Dial = None,
    insecure: Insecure = False,
) -> None:
    """Run one client of a provisioned federation."""
    from robfed.cli.logs import show_logs
    from robfed_client.site import joining, setup, staying
    from robfed_common.wire.allocator import recycle_memory
    from robfed_common.wire.identity import load_identity

    show_logs()
    if (stay or web) and not preview:
        if (attack, scale, after) != (None, None, None) or options:
            raise InputError(
                "A site that stays is honest. Leave out --stay, or the attack's flags."
            )
        if algorithm is not None:
            joining.load_algorithm(algorithm)
        if web:
            from robfed_client.site.station import Launch

            launch = Launch(out or kit, factory, coordinator, threads, insecure, write_results)
            join_with_page(launch, web, kit=kit, data=data, validation=validation, policy=policy)
        given = setup.SiteSetup(
            kit,
            out or kit,
            data=data,
            validation=validation,
            policy=policy,
            factory=factory,
            coordinator=coordinator,
        )
        site = staying.StayingSite(given, threads=threads, on_report=write_results)
        recycle_memory()
        site.stay(None if insecure else load_identity(kit))
        return
    own = joining.open_kit(
        kit,
        data=data,
        validation=validation,
        attack=attack,
        scale=scale,
        after=after,
        algorithm=algorithm,
        options=dict(map(parse_override, options or ())),
        factory=factory,
        coordinator=coordinator,
        policy=policy,
        out=out,
    )
    if preview:
        joining.show_preview(own, out or kit)
        return
    recycle_memory()
    if joining.join(own, None if insecure else load_identity(kit), out or kit, threads):
        write_results(out or kit, (data, validation))
