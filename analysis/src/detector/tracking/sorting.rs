//! Sorts records that come mostly in order, as a vendor's do, in about two passes.

/// Records with equal keys keep their order.
pub fn sort_mostly_sorted<T: Copy>(records: &mut [T], key: impl Fn(&T) -> u64) {
    let Some(last_sorted) = records.windows(2).position(|pair| key(&pair[1]) < key(&pair[0]))
    else {
        return;
    };
    let mut late = Vec::new();
    let mut sorted = last_sorted + 1;
    let mut latest = key(&records[last_sorted]);
    for index in last_sorted + 1..records.len() {
        let record = records[index];
        if key(&record) < latest {
            late.push(record);
        } else {
            latest = key(&record);
            records[sorted] = record;
            sorted += 1;
        }
    }
    late.sort_by_key(&key);
    // The two are merged from the back, where the late ones have left room.
    while let Some(record) = late.pop() {
        while sorted > 0 && key(&records[sorted - 1]) > key(&record) {
            records[sorted + late.len()] = records[sorted - 1];
            sorted -= 1;
        }
        records[sorted + late.len()] = record;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sorts_as_a_stable_sort_does() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let disorder = random.u64(1..40);
            let places = 0..random.u64(..60);
            let mut records: Vec<_> = places.map(|at| (at + random.u64(..disorder), at)).collect();
            let mut expected = records.clone();
            expected.sort_by_key(|record| record.0);
            sort_mostly_sorted(&mut records, |record| record.0);
            assert_eq!(records, expected);
        }
    }
}
