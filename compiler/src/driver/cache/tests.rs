use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;

use tempfile::TempDir;

use super::*;

fn cache() -> (TempDir, DiskCache) {
    let home = TempDir::new().unwrap();
    let cache = DiskCache::new(home.path().join("cache")).with_capacity(1 << 20);
    (home, cache)
}

/// Whether the value, of about 1000 bytes, came from the cache.
fn hits(cache: &DiskCache, key: u8) -> bool {
    let wanted = vec![key; 1000];
    let mut made = false;
    let make = || {
        made = true;
        Ok(wanted.clone())
    };
    assert_eq!(
        cache.get_or_make(Key(key.into()), make).unwrap(),
        (wanted, None)
    );
    !made
}

#[test]
fn a_value_is_made_once_and_counted() {
    let (_home, cache) = cache();
    assert_eq!(
        [1, 2, 1, 1].map(|key| hits(&cache.clone(), key)),
        [false, false, true, true]
    );
    assert_eq!(cache.counts(), CacheCounts { hits: 2, misses: 2 });
    assert_eq!(cache.usage().unwrap().entries, 2);
}

#[test]
fn of_many_threads_one_makes_the_value() {
    let (_home, cache) = cache();
    let start = Barrier::new(8);
    let slowly = || {
        std::thread::sleep(Duration::from_millis(50));
        Ok(7)
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                assert_eq!(cache.get_or_make(Key(1), slowly).unwrap().0, 7);
            });
        }
    });
    assert_eq!(cache.counts(), CacheCounts { hits: 7, misses: 1 });
}

#[test]
fn a_failure_is_not_kept() {
    let (_home, cache) = cache();
    assert!(
        cache
            .get_or_make::<u8>(Key(1), || Err(Error::new("no")))
            .is_err()
    );
    assert!(!hits(&cache, 1));
}

#[test]
fn a_damaged_entry_is_made_again() {
    let (_home, cache) = cache();
    hits(&cache, 1);
    hits(&cache, 2);
    let whole = fs::read(cache.path(Key(1))).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for damaged in [
        Vec::new(),
        whole[..500].to_vec(),
        flipped(0),
        flipped(700),
        fs::read(cache.path(Key(2))).unwrap(),
    ] {
        fs::write(cache.path(Key(1)), damaged).unwrap();
        assert_eq!([hits(&cache, 1), hits(&cache, 1)], [false, true]);
    }
}

#[test]
fn the_least_recently_used_entries_make_room() {
    let (_home, cache) = cache();
    let cache = cache.with_capacity(3500);
    for key in [1, 2, 3] {
        hits(&cache, key);
        let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(key.into());
        File::open(cache.path(Key(key.into())))
            .unwrap()
            .set_modified(long_ago)
            .unwrap();
    }
    assert_eq!(
        [1, 4, 1, 3, 4, 2].map(|key| hits(&cache, key)),
        [true, false, true, true, true, false]
    );
    assert!(cache.usage().unwrap().bytes <= 3500);
    let tiny = cache.with_capacity(10);
    assert_eq!([5, 5].map(|key| hits(&tiny, key)), [false, false]);
}

#[test]
fn a_cache_that_cannot_be_written_warns_once() {
    let (_home, cache) = cache();
    fs::write(cache.directory(), "a file in the way").unwrap();
    let [first, second] = [1, 2].map(|value| cache.get_or_make(Key(1), || Ok(value)).unwrap());
    assert!(first.1.unwrap().message().contains("cannot use the cache"));
    assert_eq!((first.0, second), (1, (2, None)));
}

#[test]
fn nothing_is_shared_with_other_users() {
    let (_home, cache) = cache();
    hits(&cache, 1);
    let mode = |path: PathBuf| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!(
        (mode(cache.folder()), mode(cache.path(Key(1)))),
        (0o700, 0o600)
    );

    fs::set_permissions(cache.path(Key(1)), Permissions::from_mode(0o666)).unwrap();
    assert!(!hits(&cache, 1));
    fs::set_permissions(cache.folder(), Permissions::from_mode(0o777)).unwrap();
    assert!(
        cache
            .get_or_make(Key(2), || Ok(0))
            .unwrap()
            .1
            .unwrap()
            .message()
            .contains("another user")
    );
    assert!(!cache.path(Key(2)).exists());
}

#[test]
fn clearing_spares_other_files() {
    let (_home, cache) = cache();
    cache.clear().unwrap();
    hits(&cache, 1);
    let notes = cache.folder().join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    cache.clear().unwrap();
    assert_eq!(
        (cache.usage().unwrap(), notes.exists()),
        (CacheUsage::default(), true)
    );
}
