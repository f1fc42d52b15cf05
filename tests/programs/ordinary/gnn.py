"""torch_geometric GCN on batches of 256 molecule-sized graphs. Variants: workersN pin nosync fused tf32 prenorm poolsize graphs dynamic."""

import torch
from common import *
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool
from torch_geometric.nn.conv.gcn_conv import gcn_norm

torch_setup()
W = size(256, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(GCNConv(a, W, normalize=not on("prenorm")) for a in (32, W, W, W, W))
        self.out = nn.Linear(W, 2)

    def forward(self, batch):
        x = batch.x
        for conv in self.convs:
            x = conv(x, batch.edge_index, batch.edge_weight).relu()
        return self.out(global_mean_pool(x, batch.batch, batch.num_graphs if on("poolsize") else None))


graphs = [
    Data(x=torch.randn(n, 32), edge_index=torch.randint(n, (2, 3 * n)), y=torch.tensor([n % 2]))
    for n in torch.randint(15, 60, (size(4000, 20),)).tolist()
]
if on("prenorm"):  # once for each graph, not five times for each batch
    for graph in graphs:
        graph.edge_index, graph.edge_weight = gcn_norm(graph.edge_index, num_nodes=graph.num_nodes)
loader = DataLoader(graphs * 100, size(256, 4), shuffle=True, num_workers=number("workers", 0), pin_memory=on("pin"))
model = maybe_compile(Net().to(DEVICE))
optimizer = torch.optim.Adam(model.parameters(), fused=on("fused") or None)
clock, total = Clock(warm=20), 0.0
while not clock.done:
    for batch in loader:
        batch = batch.to(DEVICE, non_blocking=on("pin"))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
        total += loss.detach() if on("nosync") else float(loss.detach())
        if clock.tick():
            break
