//! The kernels of [histograms](crate::split_scatters). Those whose updates have one shape share a
//! pass over them.

use irc_ir::op::Scatter;
use irc_ir::{NodeId, Partition};

use super::indexed::aligned_with;
use super::{Fusion, Grouping, Kind};
use crate::histogram::Histogram;
use crate::plan::fuse::histograms::HistogramPlan;

impl Grouping<'_> {
    /// `None` unless the scatter is a histogram that is made in parts.
    pub(super) fn histogram_plan(&self, id: NodeId, scatter: &Scatter) -> Option<HistogramPlan> {
        let node = self.graph.node(id);
        let histogram =
            Histogram::of(self.mesh, self.graph, node).filter(|it| it.starts_neutral)?;
        let mut domain = self.partition(node.operands[1]);
        if !histogram.is_distributed {
            let whole = Partition::whole(&domain.shape());
            domain = aligned_with(&self.partition(id.result(0)), &scatter.subscripts, whole);
        }
        HistogramPlan::new(self.mesh, self.target, scatter, domain, node.types[0].len())
    }

    pub(super) fn place_histogram(&mut self, id: NodeId, plan: HistogramPlan) {
        let node = self.graph.node(id);
        let domain = plan.domain.clone();
        let most = match plan.parts {
            1 => 1,
            _ => self.target.info().most_stores,
        };
        let suits = |fusion: &Fusion| match &fusion.kind {
            Kind::Histograms {
                plan: other,
                members,
            } => *other == plan && members.len() < most,
            _ => false,
        };
        let group = self.sibling(id, &domain, suits).unwrap_or_else(|| {
            let members = Vec::new();
            self.open(id, domain, Kind::Histograms { plan, members })
        });
        let reads = node.operands[1..]
            .iter()
            .map(|&operand| self.read_whole(group, operand))
            .collect();
        let Kind::Histograms { members, .. } = &mut self.fusion(group).kind else {
            unreachable!("it was chosen or opened as such")
        };
        members.insert(0, (id, reads));
    }
}
