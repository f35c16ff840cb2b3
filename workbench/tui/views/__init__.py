"""The numbered views. To add one, write a `View` in a file of its own and list it here."""

from workbench.tui.view import View
from workbench.tui.views.attention import AttentionView
from workbench.tui.views.gpus import GpusView
from workbench.tui.views.hosts import HostsView
from workbench.tui.views.jobs import JobsView
from workbench.tui.views.leases import LeasesView
from workbench.tui.views.offers import OffersView
from workbench.tui.views.policy import PolicyView
from workbench.tui.views.services import ServicesView
from workbench.tui.views.usage import UsageView

VIEWS: tuple[type[View], ...] = (
    HostsView,
    OffersView,
    LeasesView,
    JobsView,
    ServicesView,
    PolicyView,
    GpusView,
    UsageView,
    AttentionView,
)
OPENING_VIEW = JobsView
