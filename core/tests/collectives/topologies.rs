//! Graphs, and the collectives among neighbours.

use swath::testing::Ranks;
use swath::{Collective, ErrorClass, Grid};

#[test]
fn a_halo_leaves_the_blocks_past_a_grids_edge_alone() {
    Ranks::new(3).run(|world| {
        let (rank, grid) = (world.rank(), Grid::new(&[3, 1], &[false, true]).unwrap());
        let grid = world.cartesian(grid).unwrap().unwrap();
        let mut halo = [99; 4];
        grid.neighbour_all_to_all(&[0, 1, 2, 3].map(|side| 10 * rank + side), &mut halo).unwrap();
        assert_eq!(halo, [[99, 10, 3, 2], [1, 20, 13, 12], [11, 99, 23, 22]][rank]);
        let refused = world.neighbour_all_gather(&[0], &mut halo);
        assert_eq!(refused.unwrap_err().class(), ErrorClass::Topology);
    });
}

#[test]
fn a_graph_is_the_same_whoever_gives_its_edges() {
    const EDGES: [(usize, usize); 6] = [(3, 0), (1, 0), (3, 0), (2, 2), (0, 4), (4, 1)];
    Ranks::new(6).run(|world| {
        let rank = world.rank();
        let sources = Vec::from_iter(EDGES.iter().filter(|it| it.1 == rank).map(|it| it.0));
        let destinations = Vec::from_iter(EDGES.iter().filter(|it| it.0 == rank).map(|it| it.1));
        for graph in
            [world.graph(&sources, &destinations), world.graph_of_edges(&EDGES[rank..=rank])]
        {
            let graph = graph.unwrap();
            assert!(graph.neighbours().unwrap().destinations().iter().flatten().eq(&destinations));
            let mut heard = vec![9; sources.len()];
            graph.neighbour_all_gather(&[rank], &mut heard).unwrap();
            assert_eq!(heard, sources);
            // Each rank sends as many elements along each edge as its number says.
            let sent = vec![rank; destinations.len()];
            let buffers = (vec![rank; rank * sent.len()], vec![9; sources.iter().sum()]);
            let (_, received) = graph
                .run(Collective::neighbour_all_to_all_varying(buffers, &sent, &sources))
                .unwrap();
            assert!(received.into_iter().eq(sources.iter().flat_map(|&from| vec![from; from])));
        }
    });
}

#[test]
fn lengths_need_match_only_along_an_edge() {
    Ranks::new(3).run(|world| {
        let (rank, line) = (
            world.rank(),
            world.graph_of_edges(&[(0, 1), (1, 2)][..2 * usize::from(world.rank() == 0)]),
        );
        let (line, own) = (line.unwrap(), vec![rank; [2, 3, 0][rank]]);
        let [mut gathered, mut dealt] = [(); 2].map(|()| vec![9; [0, 2, 3][rank]]);
        line.neighbour_all_gather(&own, &mut gathered).unwrap();
        line.neighbour_all_to_all(&own, &mut dealt).unwrap();
        assert!(gathered == dealt && dealt.iter().all(|&from| from + 1 == rank));
    });
}
