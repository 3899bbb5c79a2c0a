//! Puts and gets that the device serves.

use swath::Window;

use crate::{MIB, job, pattern, ranks};

fn is_stopped(process: u32) -> bool {
    let tasks = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let state =
        |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat")).unwrap();
    tasks.map(|task| state(task.unwrap())).all(|line| line.contains(") T "))
}

#[test]
fn a_put_and_a_get_need_no_copy_and_complete_while_their_target_is_stopped() {
    let stats = job(ranks(2), |world| {
        let (window, mut process) =
            (Window::<u8>::allocate(world, MIB).unwrap(), [std::process::id()]);
        world.broadcast(&mut process, 1).unwrap();
        // SAFETY: sending a signal touches no memory.
        let signal = |number| assert_eq!(unsafe { libc::kill(process[0] as i32, number) }, 0);
        let (sent, mut found) = (pattern(1, MIB), vec![0; MIB]);
        if world.rank() == 0 {
            let stopped = window.lock(1, |epoch| {
                epoch.load(1, 0).and(epoch.flush())?;
                signal(libc::SIGSTOP);
                while !is_stopped(process[0]) {
                    std::thread::yield_now();
                }
                epoch.put(&sent, 1, 0).and(epoch.flush()).and(epoch.get(&mut found, 1, 0))?;
                epoch.put(&sent[..8], 1, 0)
            });
            assert!(stopped.is_ok() && is_stopped(process[0]) && found == sent, "{stopped:?}");
            signal(libc::SIGCONT);
        }
        world.barrier().unwrap();
        if world.rank() == 1 {
            window.lock(1, |epoch| epoch.get(&mut found, 1, 0)).unwrap();
            assert!(found == sent);
        }
        window.free().unwrap();
    });
    // Each put is followed by a read of one byte.
    assert_eq!(stats.of(0, "window_rdma_bytes"), 2 * MIB + 8 + 2);
    assert_eq!(stats.of(0, "window_rdma_bounced_bytes"), 8 + 2);
    assert!((0..2).all(|rank| stats.of(rank, "copied_bytes") < 4096), "{}", stats.0);
}

/// The second round finds the same address attached anew, under another key.
#[test]
fn a_long_put_and_get_on_a_dynamic_window_need_no_copy() {
    use swath::raw::window::{Access, Arguments, Flavor, LockKind, RawWindow, Stage, Target};
    use swath::raw::{Region, Type};
    let stats = job(ranks(2), |world| {
        let none = Ok(Arguments { base: std::ptr::null_mut(), size: 0, unit: 1 });
        let (mut memory, mut found) = (vec![0; MIB + 8], vec![0; MIB]);
        let mut address = [memory.as_ptr().addr() as i64 + 8];
        world.broadcast(&mut address, 1).unwrap();
        let target =
            Target { rank: Some(1), displacement: address[0], count: MIB, datatype: &Type::BYTE };
        // SAFETY: the buffers are left alone until each epoch has ended.
        unsafe {
            let window = RawWindow::new(world, Flavor::Dynamic, none, None).unwrap();
            for seed in 0..2 {
                let mut sent = pattern(seed, MIB);
                window.attach(memory.as_mut_ptr(), memory.len()).and(world.barrier()).unwrap();
                if world.rank() == 0 {
                    let [from, into] =
                        [&mut sent, &mut found].map(|it| Region::contiguous(it.as_mut_ptr(), MIB));
                    window.lock(Some(1), LockKind::Shared, false).unwrap();
                    window.issue(Access::put(from, target).unwrap()).unwrap();
                    window.flush(Some(1), Stage::Remote).unwrap();
                    window.issue(Access::get(into, target).unwrap()).unwrap();
                    window.unlock(Some(1)).unwrap();
                }
                world.barrier().and(window.detach(memory.as_mut_ptr())).unwrap();
                assert!(sent == if world.rank() == 0 { &found[..] } else { &memory[8..] });
            }
            window.free().unwrap();
        }
    });
    assert_eq!(stats.of(0, "window_rdma_bytes"), 2 * (2 * MIB + 1));
    assert!((0..2).all(|rank| stats.of(rank, "copied_bytes") < 4096), "{}", stats.0);
}
