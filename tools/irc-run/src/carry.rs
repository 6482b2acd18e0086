//! Which outputs of a call are inputs of the next.

use std::sync::Arc;

use irc_ir::schedule::ArrayDecl;
use irc_ir::{Error, Result, ensure, unknown};
use itertools::izip;

use crate::Job;

/// The names and declarations of a program's inputs, or of its outputs.
pub type Arrays<'a> = (&'a [String], &'a [Arc<ArrayDecl>]);

/// For each input, the output that feeds it. `pairs` are those of `--carry`.
pub fn sources(pairs: &[String], inputs: Arrays, outputs: Arrays) -> Result<Vec<Option<usize>>> {
    let mut sources = vec![None; inputs.0.len()];
    if pairs.is_empty() {
        let alike = izip!(inputs.1, outputs.1).take_while(|(input, output)| input.ty == output.ty);
        for (position, _) in alike.enumerate() {
            sources[position] = Some(position);
        }
    }
    for pair in pairs {
        let (input, output) =
            find(pair, inputs.0, outputs.0).map_err(|it| it.context("--carry"))?;
        let name = &inputs.0[input];
        let (wanted, given) = (&inputs.1[input].ty, &outputs.1[output].ty);
        ensure!(
            wanted == given,
            "--carry: the input {name:?} is {wanted}, but the output {:?} is {given}",
            outputs.0[output]
        );
        let earlier = sources[input].replace(output);
        ensure!(
            earlier.is_none(),
            "--carry: the input {name:?} is fed twice"
        );
    }
    Ok(sources)
}

/// The sources, as `--carry` takes them.
pub fn pairs(sources: &[Option<usize>], inputs: &[String], outputs: &[String]) -> Vec<String> {
    let pair =
        |(input, source): (_, &Option<usize>)| Some(format!("{input}={}", outputs[(*source)?]));
    izip!(inputs, sources).filter_map(pair).collect()
}

/// Shows the user which pairs were taken by default. A parameter may have the type of an output.
pub fn tell(job: &Job, pairs: &[String]) {
    if pairs.is_empty() {
        let doubt = Error::new("no output feeds an input, so every call gives the same");
        job.warn(doubt.with_help("name the pairs with --carry INPUT=OUTPUT"));
    } else {
        let pairs = pairs.join(", ");
        job.note(format_args!("carrying {pairs} from call to call"));
    }
}

/// Names may hold an equals sign.
fn find(pair: &str, inputs: &[String], outputs: &[String]) -> Result<(usize, usize)> {
    let position = |kind, names: &[String], name: &str| {
        let found = names.iter().position(|known| known == name);
        found.ok_or_else(|| unknown(kind, name, names.iter().map(String::as_str)))
    };
    let readings = pair.match_indices('=').map(|(sign, _)| {
        let input = position("input", inputs, &pair[..sign])?;
        Ok((input, position("output", outputs, &pair[sign + 1..])?))
    });
    let no_sign = || Err(Error::new(format!("expected INPUT=OUTPUT, not {pair:?}")));
    readings.reduce(Result::or).unwrap_or_else(no_sign)
}
